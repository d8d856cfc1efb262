"""Any Avalanche dataset as `Samples`."""

import hashlib
from collections.abc import Iterable
from functools import partial
from itertools import batched
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import LazyInputs, Samples, require_finite
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.input_format import is_table
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import tensor_digest
from tceem_avalanche.streams.loading import source_of

_IN_MEMORY_BYTES = 2**29
_BATCH = 64


class _Collated(LazyInputs):
    """A dataset's inputs as its own `collate_fn` batches them, which is how an expert gets them."""

    def __init__(self, dataset: Any, workers: int) -> None:
        self.dataset, self.workers = dataset, workers
        self.labels: Tensor | None = None
        self.padded_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, rows: list[int]) -> Tensor:
        return self._in_order(
            rows, _collated(self.dataset.collate_fn, [self.dataset[r] for r in rows])
        )

    def read_all(self, batches: list[list[int]]) -> Iterable[Tensor]:
        return map(self._in_order, batches, self.labelled(batches), strict=True)

    def _in_order(self, rows: list[int], batch: tuple[Tensor, Tensor]) -> Tensor:
        """Each input at a row of its label, since a collate_fn may sort its batch by length."""
        inputs, labels = batch
        if self.labels is None or labels.ndim != 1 or torch.equal(labels, self.labels[rows]):
            return inputs
        wanted = self.labels[rows].argsort(stable=True).argsort()
        return inputs[labels.argsort(stable=True)[wanted]]

    def labelled(self, batches: list[list[int]]) -> Iterable[tuple[Tensor, Tensor]]:
        return DataLoader(
            self.dataset,
            batch_sampler=batches,
            num_workers=self.workers if len(batches) > 4 else 0,
            collate_fn=partial(_collated, self.dataset.collate_fn),
            generator=torch.Generator(),  # so that reading uses none of the caller's random numbers
        )


def read_samples(
    dataset: Any, device: torch.device, cache: Cache | None = None, workers: int = 0
) -> Samples:
    """Any Avalanche dataset as `Samples`, under its evaluation transforms."""
    if len(dataset) == 0:
        return Samples(torch.zeros(0), torch.zeros(0, dtype=torch.long))
    dataset = dataset.eval()
    if (source := source_of(dataset)) is not None:
        if isinstance(source.inputs, Tensor) and not is_table(source.preprocessing):
            require_finite(source.inputs)
        return source.samples(device, cache)
    lazy = _Collated(dataset, workers)
    fits = lazy.read([0]).nbytes * len(dataset) <= _IN_MEMORY_BYTES
    inputs, labels = [], []
    # The labels are read too: `targets` need not be what a target transform makes of them.
    for batch, own in lazy.labelled([p.tolist() for p in torch.arange(len(lazy)).split(_BATCH)]):
        inputs.append(require_finite(batch) if fits else require_finite(batch)[:0].clone())
        labels.append(own)
    shapes = [batch.shape[1:] for batch in inputs]
    if dataset.collate_fn is not default_collate:  # which may pad, and sort
        shapes += [lazy.read([row]).shape[1:] for row in range(min(len(lazy), _BATCH))]
    if fits and len(set(shapes)) == 1:
        return Samples(torch.cat(inputs), torch.cat(labels), device=device)
    lazy.labels = torch.cat(labels)
    if dataset.collate_fn is not default_collate:
        lazy.labels = torch.cat([own for _, own in lazy.labelled([[r] for r in range(len(lazy))])])
    lazy.padded_shape = tuple(s[0] if len(set(s)) == 1 else -1 for s in zip(*shapes, strict=False))
    return Samples(lazy, lazy.labels, device=device)


def class_numbers(labels: Tensor) -> Tensor:
    """Integers of any width, and booleans, as torch's losses want them."""
    return labels if labels.is_floating_point() else labels.long()


def fingerprint(dataset: Any) -> str:
    """Its length and a digest of a few samples: quick, but blind to a change in the others."""
    if len(dataset) == 0:
        return ""
    inputs, labels = some_rows(dataset)
    return f"{len(dataset)}-{tensor_digest(inputs)[:8]}{tensor_digest(labels)[:4]}"


def content_digests(dataset: Any) -> tuple[str, str]:
    """A digest of all its inputs, and one of all its labels. This reads a foreign dataset once."""
    dataset, inputs, labels = dataset.eval(), hashlib.sha256(), hashlib.sha256()
    batches: Iterable[tuple[Tensor | LazyInputs, Tensor]]
    if len(dataset) and (source := source_of(dataset)) is not None:
        batches = [(source.inputs, class_numbers(source.labels))]
    else:
        rows = range(len(dataset))
        batches = _Collated(dataset, 0).labelled(
            list(map(list, batched(rows, _BATCH, strict=False)))
        )
    with seeded("fingerprint"):
        for batch, own in batches:
            inputs.update(
                _bytes(batch) if isinstance(batch, Tensor) else batch.fingerprint.encode()
            )
            labels.update(_bytes(own))
    return inputs.hexdigest()[:16], labels.hexdigest()[:16]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def some_rows(dataset: Any) -> tuple[Tensor, Tensor]:
    """A batch from all over `dataset`, the same each time."""
    dataset, rows = dataset.eval(), torch.linspace(0, len(dataset) - 1, 12).long().tolist()
    with seeded("fingerprint"):
        return _collated(dataset.collate_fn, [dataset[row] for row in rows])


def _collated(collate: Any, rows: list[Any]) -> tuple[Tensor, Tensor]:
    try:
        batch = collate(rows)
    except RuntimeError as error:
        raise TceemError(
            f"The samples cannot be batched ({error}). If the inputs differ in shape, resize them "
            "in the transform, or pad them in the dataset's collate_fn."
        ) from error
    if not isinstance(batch, list | tuple) or len(batch) < 2 or not isinstance(batch[0], Tensor):
        raise TceemError(
            "A batch must be a tensor of inputs followed by their labels. For rows of another "
            "form, such as dicts, give the dataset a collate_fn that returns those two."
        )
    if not isinstance(batch[1], Tensor):
        raise TceemError(
            f"The labels must be class numbers, not such as {batch[1][0]!r}. Number the classes "
            "0, 1, 2 and so on, for instance in a target transform."
        )
    return batch[0], class_numbers(batch[1])
