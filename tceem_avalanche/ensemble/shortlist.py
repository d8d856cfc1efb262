"""Prediction among many tasks, of which only a few are scored in full for each input."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.inference import Inference
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.selectors.outline import Outline, rough_scores
from tceem_avalanche.selectors.per_task import PerTask
from tceem_avalanche.selectors.subspace import Subspace

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble

#: Up to this many tasks, a shortlist would save next to nothing.
_FEW_TASKS = 10
#: The shortlist holds the best few by rough score, and any other within the margin of the best.
_LENGTH = 5
_MARGIN = 0.2


def applies(ensemble: "ExpertEnsemble", chosen: list[int]) -> bool:
    selector = ensemble.selector
    if len(chosen) <= _FEW_TASKS or ensemble.fusion.tasks_needed > _LENGTH:
        return False
    return (
        isinstance(selector, PerTask)
        and all(extractor is selector.extractors[0] for extractor in selector.extractors)
        and len(_outlines(selector, chosen)) > _FEW_TASKS
    )


def rough_task_scores(ensemble: "ExpertEnsemble", samples: Samples, chosen: list[int]) -> Tensor:
    """(n, chosen); infinite for a task without an outline, such as a merged one."""
    selector = ensemble.selector
    assert isinstance(selector, PerTask)
    outlines = _outlines(selector, chosen)
    features = samples.using(selector.extractors[0], ()).features
    rough = features.new_full((features.shape[0], len(chosen)), torch.inf)
    columns = torch.tensor(list(outlines), device=rough.device)
    return rough.index_copy(1, columns, rough_scores(tuple(outlines.values()), features))


def on_list(rough: Tensor) -> Tensor:
    """Whether each task is on each input's shortlist. One without an outline always is."""
    best = rough.masked_fill(rough.isposinf(), -torch.inf).topk(_LENGTH).values
    return rough >= best[:, -1:].minimum(best[:, :1] - _MARGIN)


class ShortlistedInference(Inference):
    """Tasks outside an input's shortlist get no weight, and report their rough score."""

    def predict(self, group_scores: Tensor | None = None) -> Prediction:
        found, rough = super().predict(), self._rough
        exact = torch.zeros_like(rough).index_copy_(1, self._columns, found.scores)
        lowest = exact.masked_fill(~self._listed, torch.inf).amin(1, keepdim=True)
        return replace(
            found,
            scores=exact.where(self._listed, rough.minimum(lowest - _MARGIN)),
            membership=torch.zeros_like(rough).index_copy_(1, self._columns, found.membership),
        )

    def _read(self, chosen: list[int]) -> tuple[list[int], Tensor, list[Tensor] | None]:
        selector = self.ensemble.selector
        assert isinstance(selector, PerTask)
        rough = self._rough = rough_task_scores(self.ensemble, self.samples, chosen)
        self._listed = on_list(rough)
        (self._columns,) = torch.where(self._listed.any(0))

        columns = self._columns.tolist()
        scores, class_scores = rough.new_full((len(rough), len(columns)), -torch.inf), []
        for place, column in enumerate(columns):
            (rows,) = torch.where(self._listed[:, column])
            own, own_classes = selector.scores_of_task(chosen[column], self.samples, rows)
            scores[rows, place] = own
            blank = own.new_zeros(len(rough), own_classes.shape[1])
            class_scores.append(blank.index_copy_(0, rows, own_classes))
        return [chosen[column] for column in columns], scores, class_scores


def _outlines(selector: PerTask, chosen: list[int]) -> dict[int, Outline]:
    """By column. A subclass may score in another way, so its outline does not count."""
    models: list[Any] = [selector.models[position] for position in chosen]
    return {i: m.outline for i, m in enumerate(models) if type(m) is Subspace and m.outline}
