"""A stream's data, and the Avalanche benchmark made from it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios.supervised import with_classes_timeline
from avalanche.benchmarks.scenarios.task_aware import with_task_labels
from avalanche.benchmarks.utils import DataAttribute
from avalanche.benchmarks.utils.classification_dataset import (
    TaskAwareSupervisedClassificationDataset,
)
from torch import Tensor

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.pad_labels import PAD_CLASSES
from tceem_avalanche.options import Count

VALIDATION_SHARE = 0.15


@dataclass
class Stream:
    """Training data by task name and test data by test set name, both in order."""

    train: dict[str, Source]
    test: dict[str, Source]
    classes: list[str]
    #: The task of each test set whose name is not a task's; None if it has none.
    test_tasks: dict[str, str | None] = field(default_factory=dict)
    #: By task: labelled data for calibration, on which nothing trains.
    held_out: dict[str, Source] = field(default_factory=dict)
    synthetic: bool = False
    #: By reason: how many test and validation samples were left out because training saw them.
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def is_pad(self) -> bool:
        """Whether this is presentation attack detection, with class 1 the attack."""
        return self.classes == PAD_CLASSES

    @property
    def fingerprint(self) -> str:
        parts = self.train, self.test, self.held_out
        digests = [(name, source.fingerprint) for part in parts for name, source in part.items()]
        return hashlib.sha256(repr((digests, self.classes, self.test_tasks)).encode()).hexdigest()

    def task_of(self, test_set: str) -> str | None:
        task = self.test_tasks.get(test_set, test_set)
        return task if task in self.train else None

    def first(self, count: Count) -> Stream:
        """The first `count` tasks, with their test sets and those of no task."""
        if count > len(self.train):
            raise TceemError(f"This stream has {len(self.train)} experiences, not {count}.")
        train = dict(list(self.train.items())[:count])
        test = {n: s for n, s in self.test.items() if self.task_of(n) in (*train, None)}
        return replace(self, train=train, test=test)

    def for_validation(self) -> Stream:
        """A stream that tests on a part of the training data. It holds no test data."""
        train, test = {}, {}
        for (name, source), held in zip(self.train.items(), self._validation_rows(), strict=True):
            if not held.any():
                raise TceemError(
                    f"{name!r} has too few samples or subjects for a validation split. Add some, "
                    "or leave this domain out."
                )
            train[name], test[name] = (source.subset(torch.where(m)[0]) for m in (~held, held))
        return replace(self, train=train, test=test, test_tasks={}, left_out={})

    def _validation_rows(self) -> list[Tensor]:
        """A mask for each task. A group may span tasks, so tasks with groups are split as one."""

        def mask(labels: Tensor, groups: Tensor | None = None) -> Tensor:
            held = stratified_split(labels, VALIDATION_SHARE, 0, groups)[1]
            return torch.zeros(len(labels), dtype=torch.bool).index_fill(0, held, True)

        sources = list(self.train.values())
        groups = [source.groups for source in sources if source.groups is not None]
        if len(groups) < len(sources):
            return [mask(source.labels, source.groups) for source in sources]
        strata = torch.cat([s.labels + task * len(self.classes) for task, s in enumerate(sources)])
        return list(mask(strata, torch.cat(groups)).split(list(map(len, sources))))

    def with_inputs(self, inputs_of: Callable[[Source], Any]) -> Stream:
        def changed(part: dict[str, Source]) -> dict[str, Source]:
            return {name: replace(s, inputs=inputs_of(s)) for name, s in part.items()}

        return replace(self, train=changed(self.train), test=changed(self.test), held_out={})

    def benchmark(self) -> Any:
        """An Avalanche benchmark in which every sample has the task label 0."""
        datasets = {
            "train": list(map(dataset_of, self.train.values())),
            "test": list(map(dataset_of, self.test.values())),
        }
        benchmark = with_classes_timeline(with_task_labels(benchmark_from_datasets(**datasets)))
        for experience, name in zip(benchmark.train_stream, self.train, strict=True):
            experience.task_name, experience.class_names = name, self.classes
            if name in self.held_out:
                experience.held_out = dataset_of(self.held_out[name])
        for experience, (name, data) in zip(benchmark.test_stream, self.test.items(), strict=True):
            experience.name, experience.task_name = name, self.task_of(name)
            experience.attack_types, experience.class_names = data.kinds, self.classes
        benchmark.class_names, benchmark.n_classes = self.classes, len(self.classes)
        benchmark.n_experiences = len(self.train)
        return benchmark


def dataset_of(source: Source, items: Any = None, **options: Any) -> Any:
    """An Avalanche dataset with the labels of `source`, and its samples or other `items`."""
    attributes = [
        DataAttribute(source.labels.tolist(), "targets"),
        DataAttribute([0] * len(source), "targets_task_labels", use_in_getitem=True),
    ]
    return TaskAwareSupervisedClassificationDataset(
        [source if items is None else items], data_attributes=attributes, **options
    )
