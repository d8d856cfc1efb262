"""Loading Avalanche datasets a batch at a time, where they are made of our own sources.

Avalanche fetches one sample at a time through several layers, which costs more than training a
small network. This module alone looks inside its datasets and loaders.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from avalanche.benchmarks.utils.data import _FlatDataWithTransform
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader, MultiDatasetSampler
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn
from torch.utils.data import default_collate

from tceem_avalanche.data.source import Source
from tceem_avalanche.experts.modules import has_batch_norm
from tceem_avalanche.formats.images.image_format import one_ahead
from tceem_avalanche.streams.varied import Change, RowNumbers


class _Places:
    """Finds where the samples of datasets lie, in their sources laid end to end."""

    def __init__(self) -> None:
        self.offsets: dict[Source, int] = {}
        #: What the datasets do to the inputs of their sources.
        self.augments: set[Change | None] = set()

    def of(self, data: Any, group: str | None = None) -> Tensor | None:
        """Each sample's place; None if anything but our own augmentation transforms it."""
        if isinstance(data, Source):
            return self._whole(data, None)
        data = getattr(data, "_flat_data", data)
        if not isinstance(data, _FlatDataWithTransform):
            return None
        group = group or data._transform_groups.current_group
        parts: list[Any] = [self._part(part, data, group) for part in data._datasets]
        if not parts or any(part is None for part in parts):
            return None
        places = torch.cat(parts)
        if data._indices is None:
            return places
        return places[torch.tensor([int(index) for index in data._indices], dtype=torch.long)]

    def _part(self, part: Any, holder: Any, group: str) -> Tensor | None:
        own, frozen = holder._transform_groups, holder._frozen_transform_groups
        if any(frozen[name] for name in (group, "train", "eval")):
            return None
        # Avalanche puts one bare layer between a dataset and the holder of its transforms.
        rows = next(iter(getattr(part, "_datasets", ())), None)
        if not isinstance(rows, RowNumbers):
            has_transforms = any(own[name] for name in (group, "train", "eval"))
            return None if has_transforms else self.of(part, group)
        augment = rows.source.augment if group == "train" else None
        is_known = own[group] is rows.transforms.get(group) and (augment or group == "eval")
        return self._whole(rows.source, augment) if is_known else None

    def _whole(self, source: Source, augment: Change | None) -> Tensor:
        self.augments.add(augment)
        start = self.offsets.setdefault(source, sum(map(len, self.offsets)))
        return torch.arange(start, start + len(source))


def source_of(dataset: Any) -> Source | None:
    """The source of which `dataset` is the whole, in order and untransformed."""
    places = (found := _Places()).of(dataset)
    if places is None or len(found.offsets) != 1 or dataset.collate_fn is not default_collate:
        return None
    (source,) = found.offsets
    is_whole = found.augments == {None} and torch.equal(places, torch.arange(len(source)))
    return source if is_whole else None


class _Gathering:
    """An Avalanche loader's own batches of indices, taken from tensors or decoded ahead."""

    def __init__(
        self, loader: MultiDatasetDataLoader, tables: list[Any], places: Tensor, *columns: Tensor
    ) -> None:
        self.loader, self.columns = loader, columns
        self.is_in_memory = all(isinstance(table, Tensor) for table in tables)
        self.inputs: Callable[[Tensor], Tensor] = lambda rows: _rows(tables, places[rows])
        if self.is_in_memory and len(tables) > 1:
            self.inputs = partial(_take, _rows(tables, places))

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Tensor]]:
        # A DataLoader first draws a seed for its workers; doing so too keeps the order the same.
        torch.empty((), dtype=torch.int64).random_()
        batches: Any = map(torch.as_tensor, self._sampler())
        return map(self._batch, batches) if self.is_in_memory else one_ahead(self._batch, batches)

    def _batch(self, rows: Tensor) -> list[Tensor]:
        return [self.inputs(rows), *(column.index_select(0, rows) for column in self.columns)]

    def _sampler(self) -> MultiDatasetSampler:
        """The one that the loader would make, less its search of every sample for FFCV."""
        loader = self.loader
        settings = loader.batch_sizes, loader.distributed_sampling, loader.loader_kwargs
        return MultiDatasetSampler(
            loader.datasets,
            loader._create_samplers(loader.datasets, *settings),
            termination_dataset_idx=loader.termination_dataset,
            oversample_small_datasets=loader.oversample_small_datasets,
            never_ending=loader.never_ending,
        )


class _Augmenting:
    """Augments each batch on the device that will train on it."""

    def __init__(self, loader: Any, augment: Change, device: torch.device | str) -> None:
        self.loader, self.augment, self.device = loader, augment, device

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Tensor]]:
        for inputs, *columns in self.loader:
            yield [torch.stack(list(map(self.augment, inputs.to(self.device)))), *columns]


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


def batched(
    loader: Any,
    inputs_of: Callable[[Source], Any] | None = None,
    device: torch.device | str = "cpu",
) -> Any:
    """A faster loader with the same batches if the data allows it, else `loader` itself.

    `inputs_of` gives what to deliver in place of a source's inputs, which augmented data does not
    allow. That is augmented on `device`.
    """
    if not _is_plain(loader):
        return loader
    found = _Places()
    parts: list[Any] = [found.of(dataset) for dataset in loader.datasets]
    if any(part is None for part in parts) or len(found.augments) > 1:
        return loader
    if (augment := found.augments.pop()) and inputs_of:
        return loader
    tables = [inputs_of(source) if inputs_of else source.inputs for source in found.offsets]
    places = torch.cat(parts)
    labels = torch.cat([source.labels for source in found.offsets])[places]
    tasks = torch.cat([_task_labels(dataset) for dataset in loader.datasets])
    fast = _Gathering(loader, tables, places, labels, tasks)
    return _Augmenting(fast, augment, device) if augment else fast


def unbatched(loader: Any) -> Any:
    """The loader for which this module's own stands in."""
    is_ours = isinstance(loader, _Gathering | _Augmenting | _WithoutSingles)
    return unbatched(loader.loader) if is_ours else loader


def _is_plain(loader: Any) -> bool:
    """Whether the batches are stacked inputs, labels and task labels, and nothing else."""
    return (
        isinstance(loader, MultiDatasetDataLoader)
        and loader.loader_kwargs["collate_fn"] is default_collate
        and all(
            [a.name for a in dataset._data_attributes.values() if a.use_in_getitem]
            == ["targets_task_labels"]
            for dataset in loader.datasets
        )
    )


def _task_labels(dataset: Any) -> Tensor:
    return torch.tensor(list(dataset.targets_task_labels), dtype=torch.long)


def _take(table: Any, rows: Tensor) -> Tensor:
    if isinstance(table, Tensor):
        return table.index_select(0, rows.to(table.device))
    return table.read(rows.tolist())


def _rows(tables: list[Any], places: Tensor) -> Tensor:
    """The inputs at `places` of the `tables` laid end to end."""
    if len(tables) == 1:
        return _take(tables[0], places)
    result, start = None, 0
    for table in tables:
        if (inside := (places >= start) & (places < start + len(table))).any():
            part = _take(table, places[inside] - start)
            result = part.new_empty((len(places), *part.shape[1:])) if result is None else result
            result[inside] = part
        start += len(table)
    assert result is not None
    return result


def fit_for_batch_norm(loader: Any, model: nn.Module) -> Any:
    return _WithoutSingles(loader) if has_batch_norm(model) else loader


class BatchedLoading(SupervisedPlugin):
    """Gives any strategy the faster loader. Put it after plugins that bring their own."""

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        loader = batched(strategy.dataloader, device=strategy.device)
        strategy.dataloader = fit_for_batch_norm(loader, strategy.model)

    def before_eval_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        strategy.dataloader = batched(strategy.dataloader)
