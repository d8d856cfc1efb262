"""Following Avalanche through a test set, so that its frozen features are computed once."""

from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.streams.loading import source_of


class EvaluationCursor:
    """Knows which rows of `dataset` the current batch is. `dataset` is None if that is unknown."""

    def __init__(self, dataset: Any, device: torch.device, cache: Cache) -> None:
        # In inference mode, tensors do not record that they were changed.
        source = None if torch.is_inference_mode_enabled() else source_of(dataset)
        self._whole = None if source is None else source.samples(device, cache).unlabelled()
        self._batch, self._version, self._start = torch.zeros(0), 0, 0

    def advance(self, batch: Tensor) -> None:
        if self._whole is not None:
            self._start += len(self._batch)
            self._batch, self._version = batch, batch._version

    def samples(self, batch: Tensor) -> Samples | None:
        """`batch` joined to its test set's kept features, unless a plugin has changed it."""
        if self._whole is None or batch is not self._batch or batch._version != self._version:
            return None
        return self._whole.batch(batch, self._start)
