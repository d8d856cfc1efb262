"""Following Avalanche's test batches through their test set."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.answers import KeptAnswers
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.streams.loading import source_of

#: So many rows are predicted at once, where nobody could tell.
_AHEAD = 8192


class Cursor:
    """Knows which rows of `dataset` the current batch is. `dataset` is None if that is unknown."""

    def __init__(
        self,
        dataset: Any,
        device: torch.device,
        cache: Cache,
        answers: KeptAnswers,
        on_features: bool,
    ) -> None:
        # In inference mode, tensors do not record that they were changed.
        source = None if torch.is_inference_mode_enabled() else source_of(dataset)
        self._whole = None if source is None else source.samples(device, cache).unlabelled()
        if source is not None and self._whole is not None:
            # Empty cells are filled batch by batch, and differently after each experience.
            has_gaps = isinstance(source.inputs, Tensor) and bool(source.inputs.sum().isnan())
            self._whole.answers = answers if cache.is_sealed and not has_gaps else None
        #: Whether the batches leave the inputs out. Files are then read only for new features.
        self.is_blind = self._whole is not None and cache.is_sealed and on_features
        self._batch, self._version, self._start = torch.zeros(0), 0, 0
        #: The first of the rows that have been predicted ahead, and their prediction.
        self._ahead: tuple[int, Prediction] | None = None

    def advance(self, batch: Tensor) -> None:
        if self._whole is not None:
            self._start += len(self._batch)
            self._batch, self._version = batch, batch._version

    def samples(self, batch: Tensor) -> Samples | Tensor:
        """`batch`, joined to its test set's kept features unless a plugin has changed it."""
        if self._whole is None or not self._is_unchanged(batch):
            return batch
        rows = torch.arange(self._start, self._start + len(batch))
        return self._whole.subset(rows, None if self.is_blind else batch)

    def looking_ahead(
        self, batch: Tensor, predict: Callable[[Samples], Prediction]
    ) -> Prediction | None:
        """The prediction for `batch`, which is made together with those of the next batches.

        None if those are not known, or would have to be read from files.
        """
        whole, start, end = self._whole, self._start, self._start + len(batch)
        if whole is None or not (whole.is_in_memory and self._is_unchanged(batch)):
            return None
        if self._ahead is None or end > self._ahead[0] + len(self._ahead[1].labels):
            rows = torch.arange(start, min(len(whole), max(end, start + _AHEAD)))
            self._ahead = start, predict(whole.subset(rows))
        first, found = self._ahead
        return found.of_rows(slice(start - first, end - first))

    def _is_unchanged(self, batch: Tensor) -> bool:
        return batch is self._batch and batch._version == self._version
