"""Any Avalanche benchmark as a stream."""

import hashlib
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.samples import LazyInputs, Samples
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.state import tensor_digest
from tceem_avalanche.streams.loading import source_of
from tceem_avalanche.streams.reading import read_samples
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import Varied

IN_MEMORY_BYTES = 2**29


def as_stream(made: Any, name: str) -> Stream:
    """What a stream's function returned. Task labels are dropped, so that no method reads them."""
    if isinstance(made, Stream):
        return made
    if not (hasattr(made, "train_stream") and hasattr(made, "test_stream")):
        raise TceemError(
            f"The stream {name} is a {type(made).__name__}. It must be an Avalanche benchmark with "
            "a train_stream and a test_stream."
        )
    train, test = list(made.train_stream), list(made.test_stream)
    tasks = [getattr(e, "task_name", None) or f"experience-{n}" for n, e in enumerate(train)]
    if not train or not test or len(set(tasks)) < len(tasks):
        raise TceemError(f"{name} needs training experiences of different names, and a test set.")
    stream = Stream({}, {}, [])
    for task, experience in zip(tasks, train, strict=True):
        stream.train[task] = _with_training_view(experience.dataset, f"{task} of {name}")
        if hasattr(experience, "held_out"):
            stream.held_out[task] = _source(experience.held_out, f"{task} of {name}")
    is_paired = len(test) == len(train)
    for number, experience in enumerate(test):
        task = getattr(experience, "task_name", tasks[number] if is_paired else None)
        own = getattr(experience, "name", None) or (is_paired and task) or f"test-{number}"
        stream.test[own] = _source(experience.dataset, f"the test set {own} of {name}")
        # A test set that says that it has no task is of a domain of its own.
        stream.test_tasks[own] = task or (own if hasattr(experience, "task_name") else None)
    count = 1 + max(int(s.labels.max()) for s in (*stream.train.values(), *stream.test.values()))
    names = list(getattr(made, "class_names", ()))
    stream.classes = names if len(names) >= count else list(map(str, range(count)))
    return _by_class(stream)


def _by_class(stream: Stream) -> Stream:
    """In class-IL, a test set for the whole stream is divided among the tasks."""
    classes = {name: source.labels.unique() for name, source in stream.train.items()}
    every = torch.cat(list(classes.values()))
    (name, whole), *more = stream.test.items()
    if more or stream.test_tasks[name] or len(every.unique()) < len(every):
        return stream
    masks = {task: torch.isin(whole.labels, own) for task, own in classes.items()}
    masks["other classes"] = ~torch.isin(whole.labels, every)
    stream.test = {n: whole.subset(torch.where(m)[0]) for n, m in masks.items() if m.any()}
    stream.test_tasks = {}
    return stream


def _source(dataset: Any, what: str) -> Source:
    if (ours := source_of(dataset)) is not None:
        return ours
    samples = read_samples(dataset, torch.device("cpu"))
    labels = samples.labels
    if not len(labels) or labels.ndim != 1 or labels.is_floating_point() or labels.min() < 0:
        raise TceemError(f"Each sample of {what} needs one class number: 0, 1, 2 and so on.")
    is_small = samples.first.nbytes * len(samples) <= IN_MEMORY_BYTES
    return Source(samples.inputs if is_small else _Lazy(samples), labels)


def _with_training_view(dataset: Any, what: str) -> Source:
    """Where a whole epoch reads as evaluation does, there is no augmentation to repeat."""
    source, training = _source(dataset, what), dataset.train()

    def view(row: int) -> Tensor:
        return training.collate_fn([training[row]])[0][0]

    if source is source_of(dataset):
        return source
    rows = range(len(source))
    is_steady = all(torch.equal(view(row), source.inputs[row]) for row in rows)
    return source if is_steady else Varied.of(source, view)


class _Lazy(LazyInputs):
    """Inputs that are too many to hold."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, row: int) -> Tensor:
        return self.read([row])[0]

    def read(self, rows: list[int]) -> Tensor:
        return self.samples.take(torch.tensor(rows))

    def subset(self, rows: list[int]) -> _Lazy:
        return _Lazy(self.samples.subset(torch.tensor(rows)))

    @cached_property
    def fingerprint(self) -> str:
        digests = map(tensor_digest, self.samples.batches())
        return hashlib.sha256("".join(digests).encode()).hexdigest()
