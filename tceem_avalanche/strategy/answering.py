"""The half of the strategy that answers Avalanche's test batches."""

from functools import partial
from typing import Any

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from tceem_avalanche.data.answers import KeptAnswers
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.data.source import Source
from tceem_avalanche.ensemble.fusion import spread, without_never
from tceem_avalanche.ensemble.inputs import as_samples
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.experts.modules import Head
from tceem_avalanche.inference import predicting
from tceem_avalanche.inference.built_in import is_built_in
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.seeding import seeded
from tceem_avalanche.strategy.cursor import Cursor
from tceem_avalanche.strategy.in_training import InTraining
from tceem_avalanche.strategy.plugin_rules import acts_between_test_batches, steers_training
from tceem_avalanche.streams.loading import batched
from tceem_avalanche.streams.naming import require_same_classes, stream_classes, task_of
from tceem_avalanche.streams.reading import class_numbers


def _left_out(source: Source) -> Tensor:
    return torch.zeros(len(source), 0)


class Answering(SupervisedTemplate):
    """Evaluates an ensemble, and keeps a test set's features for the next evaluation."""

    model: ExpertEnsemble
    dataloader: Any

    def __init__(self, *, seed: int, cache: Cache, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed, self._cache = seed, cache
        self._answers = KeptAnswers(cache.max_bytes / 4)
        self.draft: InTraining | None = None
        #: For metrics, during evaluation: the records that answer, None if the expert in training
        #: does so alone; the test set's task; the batch and its prediction.
        self.answering: TaskSet | None = None
        self.true_task: str | None = None
        #: The name under which the latest experience was learned.
        self.latest_task: str | None = None
        self.mb_samples: Samples | None = None
        self.mb_prediction: Prediction | None = None
        self._cursor: Cursor | None = None
        self._in_order: Any = None
        self._looks_ahead = False
        #: Whether there has been an evaluation since the last expert began its training.
        self.has_evaluated = False

    def eval(self, exp_list: Any, **kwargs: Any) -> dict[str, Any]:
        self.has_evaluated = True
        try:
            with seeded(self.seed, "evaluation"):  # so that evaluating never alters training
                return super().eval(exp_list, **kwargs)
        finally:
            self._cursor = self._in_order = self.answering = None
            self.mb_samples = self.mb_prediction = None
            self.model.experts.eval()  # with any module that the expert in training shares

    def make_eval_dataloader(self, *, shuffle: bool = False, **kwargs: Any) -> None:
        super().make_eval_dataloader(shuffle=shuffle, **kwargs)
        self._in_order = None if shuffle else self.dataloader

    def _eval_exp(self, **kwargs: Any) -> None:
        require_same_classes(self.experience, self.model.records)
        self.answering = self._records_for(self.experience)
        self.true_task = task_of(self.experience, self.answering) if self.answering else None
        in_order = self.adapted_dataset if self.dataloader is self._in_order else None
        tasks = self.answering.tasks if self.answering else ()
        on_features = bool(tasks) and all(isinstance(task.expert, Head) for task in tasks)
        self._cursor = Cursor(in_order, self.device, self._cache, self._answers, on_features)
        self._looks_ahead = False
        if self.answering and tasks and not acts_between_test_batches(self):
            self._looks_ahead = is_built_in(derived(self.answering))
        self._test_classes = 1 + max(stream_classes(self.experience), default=0)
        self.dataloader = batched(self.dataloader, _left_out if self._cursor.is_blind else None)
        super()._eval_exp(**kwargs)

    def _records_for(self, test_set: Any) -> TaskSet | None:
        if self.draft is None or self.model.learner is None:
            return self.model.records
        is_earlier = task_of(test_set, self.draft.base) not in (None, self.draft.name)
        if steers_training(self, test_set.origin_stream.name) and not is_earlier:
            return None
        return self.draft.preview(self.model.learner)

    def _unpack_minibatch(self) -> None:
        super()._unpack_minibatch()
        self.mbatch[1] = class_numbers(self.mb_y)
        if self._cursor is not None:
            self._cursor.advance(self.mb_x)

    def _predict(self, records: TaskSet) -> Tensor:
        self.mb_samples = self.mb_prediction = None
        if not records.tasks:
            return torch.zeros(len(self.mb_x), self._width(1), device=self.device).log_softmax(1)
        inputs = self._cursor.samples(self.mb_x) if self._cursor else self.mb_x
        self.mb_samples = as_samples(records, inputs, self.device)
        predict = partial(predicting.predict, records, true_task=self.true_task)
        if self._cursor and self._looks_ahead:
            self.mb_prediction = self._cursor.looking_ahead(
                self.mb_x, lambda rows: predict(as_samples(records, rows, self.device))
            )
        self.mb_prediction = self.mb_prediction or predict(self.mb_samples)
        log_probs = self.mb_prediction.log_probs
        known = torch.arange(log_probs.shape[1], device=self.device)
        return without_never(spread(log_probs, known, self._width(len(known))))

    def _width(self, least: int) -> int:
        """Outputs enough for the loss and the metrics, which also score classes not learned yet."""
        weights = getattr(self._criterion, "weight", None)
        top = (getattr(metric, "top_k", 0) + 1 for metric in self.evaluator.metrics)
        least = max(least, 0 if weights is None else len(weights), *top)
        if self.is_training:
            return least
        return max(least, self._test_classes, int(self.mb_y.max()) + 1)
