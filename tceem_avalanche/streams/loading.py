"""Loading Avalanche datasets a batch at a time, where their data lies in tensors.

Avalanche fetches one sample at a time through several layers, which costs more than training a
small network. This module alone looks inside its datasets and loaders.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from avalanche.benchmarks.utils.data import _FlatDataWithTransform
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader, MultiDatasetSampler
from avalanche.benchmarks.utils.ffcv_support.ffcv_components import has_ffcv_support
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import default_collate

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.data.source import Source
from tceem_avalanche.seeding import draws, seeded

_PROBES = 128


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


class _Gathering:
    """An Avalanche loader's own batches of indices, taken from tensors."""

    def __init__(self, loader: MultiDatasetDataLoader, columns: list[Tensor]) -> None:
        self.loader, self.columns = loader, columns

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[Tensor]]:
        # A DataLoader first draws a seed for its workers; doing so too keeps the order the same.
        torch.empty((), dtype=torch.int64).random_()
        for indices in self._sampler():
            rows = torch.as_tensor(indices)
            yield [column.index_select(0, rows.to(column.device)) for column in self.columns]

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


class _Remembering(_Gathering):
    """Delivers samples as they were read once, for as long as they still read the same.

    All of them are compared before the first epoch, and a few before each later one.
    """

    _step = 1
    _is_steady = True

    def __iter__(self) -> Iterator[list[Tensor]]:
        rows = range(0, len(self.columns[0]), self._step)
        self._step = -(-len(self.columns[0]) // _PROBES)
        parts = (rows[start : start + _PROBES] for start in range(0, len(rows), _PROBES))
        self._is_steady = self._is_steady and all(map(self._read_the_same, parts))
        return super().__iter__() if self._is_steady else iter(self.loader)

    def _read_the_same(self, rows: range) -> bool:
        with seeded("probe"):
            untouched = draws()
        with seeded("probe"):
            batch = default_collate([self.loader.datasets[0][row] for row in rows])
            # An augmentation draws random numbers even where it leaves a sample as it is.
            is_random = draws() != untouched
        stored = [column[list(rows)] for column in self.columns]
        return not is_random and len(batch) == len(stored) and all(map(_is_same, batch, stored))


def _is_same(value: Any, stored: Tensor) -> bool:
    is_alike = isinstance(value, Tensor) and value.dtype == stored.dtype
    return is_alike and torch.equal(value, stored.to(value.device))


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
    if not _is_plain(loader):
        return loader
    offsets: dict[Source, int] = {}
    parts: list[Any] = [_locate(dataset, offsets) for dataset in loader.datasets]
    if any(part is None for part in parts):
        return loader
    tables = [inputs_of(source) if inputs_of else source.inputs for source in offsets]
    if not all(isinstance(table, Tensor) for table in tables):
        return loader
    places = torch.cat(parts)
    labels = torch.cat([source.labels for source in offsets])[places]
    tasks = torch.cat([_task_labels(dataset) for dataset in loader.datasets])
    return _Gathering(loader, [_rows(tables, places), labels, tasks])


def remembered(loader: Any, samples: Samples) -> Any:
    """For a loader of the same data as `samples`: one that does not transform them again.

    It falls back on `loader` if the training transforms differ from those that gave `samples`.
    """
    if not _is_plain(loader) or samples.in_memory is None or len(loader.datasets) != 1:
        return loader
    tasks = _task_labels(loader.datasets[0])
    if len(tasks) != len(samples) or has_ffcv_support(loader.datasets):
        return loader
    return _Remembering(loader, [samples.in_memory, samples.labels.cpu(), tasks])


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
