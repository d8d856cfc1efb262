"""Any Avalanche dataset as `Samples`."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples, require_finite
from tceem_avalanche.errors import TceemError
from tceem_avalanche.streams.loading import source_of

_IN_MEMORY_BYTES = 2**29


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
