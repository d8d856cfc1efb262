"""Reading Avalanche datasets a batch at a time, where their data is a `Source`.

Avalanche fetches one sample at a time through several layers, which costs more than training a
small network. This module alone looks inside its datasets and loaders.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from avalanche.benchmarks.utils.data import _FlatDataWithTransform
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import DataLoader, Dataset, default_collate

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples, require_finite
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError

_IN_MEMORY_BYTES = 2**29


def _locate(data: Any, offsets: dict[Source, int]) -> Tensor | None:
    """Each sample's place in the sources laid end to end; None if anything transforms it."""
    if isinstance(data, Source):
        start = offsets.setdefault(data, sum(map(len, offsets)))
        return torch.arange(start, start + len(data))
    data = getattr(data, "_flat_data", data)
    if not isinstance(data, _FlatDataWithTransform):
        return None
    for groups in data._transform_groups, data._frozen_transform_groups:
        if groups[data._transform_groups.current_group] or groups["train"] or groups["eval"]:
            return None
    parts: list[Any] = [_locate(part, offsets) for part in data._datasets]
    if not parts or any(part is None for part in parts):
        return None
    places = torch.cat(parts)
    if data._indices is None:
        return places
    return places[torch.tensor([int(index) for index in data._indices], dtype=torch.long)]


def source_of(dataset: Any) -> Source | None:
    """The source of which `dataset` is the whole, in order and untransformed."""
    offsets: dict[Source, int] = {}
    places = _locate(dataset, offsets)
    if places is None or len(offsets) != 1:
        return None
    (source,) = offsets
    return source if torch.equal(places, torch.arange(len(source))) else None


class _Inputs(Dataset[Tensor]):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Tensor:
        return torch.as_tensor(self.dataset[index][0])


def read_samples(
    dataset: Any, device: torch.device, cache: Cache | None = None, workers: int = 0
) -> Samples:
    """Any Avalanche dataset as `Samples`, under its evaluation transforms."""
    if len(dataset) == 0:
        return Samples(torch.zeros(0), torch.zeros(0, dtype=torch.long))
    dataset = dataset.eval()
    if (source := source_of(dataset)) is not None:
        if isinstance(source.inputs, Tensor):
            require_finite(source.inputs)
        return source.samples(device, cache)
    # The labels are read too: `targets` need not be what a target transform makes of them.
    fits = torch.as_tensor(dataset[0][0]).nbytes * len(dataset) <= _IN_MEMORY_BYTES
    loader = DataLoader(
        dataset, 64, num_workers=workers, collate_fn=_stack, generator=torch.Generator()
    )
    inputs, labels = [], []
    for batch, batch_labels in loader:
        inputs.append(require_finite(batch) if fits else require_finite(batch)[:0].clone())
        labels.append(batch_labels)
        _require_one_shape([inputs[0].shape[1:], batch.shape[1:]])
    kept = torch.cat(inputs) if fits else _Inputs(dataset)
    return Samples(kept, torch.cat(labels), device=device, workers=workers)


def _stack(items: list[Any]) -> tuple[Tensor, Tensor]:
    inputs = [torch.as_tensor(item[0]) for item in items]
    _require_one_shape([one.shape for one in inputs])
    return torch.stack(inputs), torch.stack([torch.as_tensor(item[1]) for item in items])


def _require_one_shape(shapes: list[torch.Size]) -> None:
    if len(found := {tuple(shape) for shape in shapes}) > 1:
        raise TceemError(f"The inputs differ in shape: {found}. Resize them in the transform.")


class _Gathering:
    """An Avalanche loader's own batches of indices, taken from tensors."""

    def __init__(self, loader: MultiDatasetDataLoader, columns: list[Tensor]) -> None:
        self.loader, self.columns = loader, columns

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Tensor]]:
        # A DataLoader first draws a seed for its workers; doing so too keeps the order the same.
        torch.empty((), dtype=torch.int64).random_()
        for indices in self.loader._get_loader().batch_sampler:
            rows = torch.as_tensor(indices)
            yield [column.index_select(0, rows.to(column.device)) for column in self.columns]


class _WithoutSingles:
    """Leaves out a last batch of one sample, on which BatchNorm cannot train."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        for step, batch in enumerate(self.loader, 1):
            if len(batch[0]) > 1 or step == 1 or step < len(self.loader):
                yield batch


def batched(loader: Any, inputs_of: Callable[[Source], Any] | None = None) -> Any:
    """A faster loader with the same batches if the data allows it, else `loader` itself.

    `inputs_of` gives what to deliver in place of a source's inputs.
    """
    if not isinstance(loader, MultiDatasetDataLoader):
        return loader
    offsets: dict[Source, int] = {}
    parts: list[Any] = [_locate(dataset, offsets) for dataset in loader.datasets]
    is_plain = loader.loader_kwargs["collate_fn"] is default_collate and all(
        [a.name for a in dataset._data_attributes.values() if a.use_in_getitem]
        == ["targets_task_labels"]
        for dataset in loader.datasets
    )
    if not is_plain or any(part is None for part in parts):
        return loader
    tables = [inputs_of(source) if inputs_of else source.inputs for source in offsets]
    if not all(isinstance(table, Tensor) for table in tables):
        return loader
    places = torch.cat(parts)
    labels = torch.cat([source.labels for source in offsets])[places]
    tasks = torch.cat([_task_labels(dataset) for dataset in loader.datasets])
    return _Gathering(loader, [_rows(tables, places), labels, tasks])


def _task_labels(dataset: Any) -> Tensor:
    return torch.tensor(list(dataset.targets_task_labels), dtype=torch.long)


def _rows(tables: list[Tensor], places: Tensor) -> Tensor:
    if len(tables) == 1 and torch.equal(places, torch.arange(len(tables[0]))):
        return tables[0]
    result, start = tables[0].new_empty((len(places), *tables[0].shape[1:])), 0
    for table in tables:
        inside = (places >= start) & (places < start + len(table))
        result[inside] = table[places[inside] - start]
        start += len(table)
    return result


def fit_for_batch_norm(loader: Any, model: nn.Module) -> Any:
    has_batch_norm = any(isinstance(module, _BatchNorm) for module in model.modules())
    return _WithoutSingles(loader) if has_batch_norm else loader


class BatchedLoading(SupervisedPlugin):
    """Gives any strategy the faster loader. Put it after plugins that bring their own."""

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        strategy.dataloader = fit_for_batch_norm(batched(strategy.dataloader), strategy.model)

    def before_eval_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        strategy.dataloader = batched(strategy.dataloader)
