"""The half of the strategy that answers Avalanche's test batches."""

from typing import Any

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples, require_finite
from tceem_avalanche.ensemble.fusion import spread, without_never
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.streams.loading import batched, source_of
from tceem_avalanche.streams.naming import TaskNames, class_count


class _Cursor:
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


class EnsembleEvaluation(SupervisedTemplate):
    """Evaluates an ensemble, and keeps its frozen work on a test set for the next evaluation."""

    model: ExpertEnsemble
    dataloader: Any

    def __init__(self, *, seed: int, cache: Cache, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed, self._cache, self._names = seed, cache, TaskNames()
        #: For metrics, during evaluation: the batch, its prediction, and the position of its task.
        self.mb_samples: Samples | None = None
        self.mb_prediction: Prediction | None = None
        self.true_task: int | None = None
        self._cursor: _Cursor | None = None
        self._in_order: Any = None

    def eval(self, exp_list: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            with seeded(self.seed, "evaluation"):  # so that evaluating never alters training
                return super().eval(exp_list, **kwargs)
        finally:
            self._cursor = self._in_order = self.mb_samples = self.mb_prediction = None

    def make_eval_dataloader(self, *, shuffle: bool = False, **kwargs: Any) -> None:
        super().make_eval_dataloader(shuffle=shuffle, **kwargs)
        self._in_order = None if shuffle else self.dataloader

    def _eval_exp(self, **kwargs: Any) -> None:
        self.true_task = self.model.position(self._names.for_test(self.experience))
        in_order = self.adapted_dataset if self.dataloader is self._in_order else None
        self._cursor = _Cursor(in_order, self.device, self._cache)
        self._test_classes = class_count(self.experience)
        self.dataloader = batched(self.dataloader)
        super()._eval_exp(**kwargs)

    def _unpack_minibatch(self) -> None:
        super()._unpack_minibatch()
        if self._cursor is not None:
            self._cursor.advance(self.mb_x)

    def _predict(self) -> Tensor:
        self.mb_samples = self.mb_prediction = None
        if not self.model.tasks:
            return torch.zeros(len(self.mb_x), self._width(1), device=self.device).log_softmax(1)
        inputs = require_finite(self.mb_x)
        known_rows = self._cursor.samples(inputs) if self._cursor else None
        samples = self.mb_samples = known_rows or self.model.as_samples(inputs)
        if TASK_LABELS in self.model.selector.needs:
            samples.true_task = self.true_task
        self.mb_prediction = self.model.predict(samples)
        log_probs = self.mb_prediction.log_probs
        known = torch.arange(log_probs.shape[1], device=self.device)
        return without_never(spread(log_probs, known, self._width(len(known))))

    def _width(self, least: int) -> int:
        """Outputs enough for the loss function, which must also score classes not learned yet."""
        weights = getattr(self._criterion, "weight", None)
        least = max(least, 0 if weights is None else len(weights))
        if self.is_training:
            return least
        return max(least, self._test_classes, int(self.mb_y.max()) + 1)
