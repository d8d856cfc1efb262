"""The selector that an in-domain model stands behind."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from tceem_avalanche import registry
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import PluginError
from tceem_avalanche.features.base import Features
from tceem_avalanche.selectors.base import InDomainModel, Selector

DEFAULT_SELECTOR = "subspace"


class PerTask(Selector):
    """One frozen copy of `template` per task, each with the extractor that it was fitted on."""

    task_local = True

    def __init__(self, template: InDomainModel) -> None:
        self.template = template
        self.uses_features = template.uses_features
        self.models: list[InDomainModel] = []
        self.extractors: list[Features | None] = []

    def add_task(self, samples: Samples) -> None:
        model = copy.deepcopy(self.template)
        model.fit(samples)
        self.models.append(model)
        self.extractors.append(samples.extractor)

    def score(self, samples: Samples) -> Tensor:
        scores = [task_score(model, view) for model, view in self._views(samples)]
        for column in scores:
            if column.ndim != 1:
                raise PluginError(
                    f"{type(self.template).__name__}.score returned the shape "
                    f"{tuple(column.shape)}; it must return one number per sample, (n,)."
                )
        return torch.stack(scores, 1)

    def class_scores(self, samples: Samples) -> Sequence[Tensor] | None:
        scores = [view.scores_of(model.class_scores) for model, view in self._views(samples)]
        return None if any(part is None for part in scores) else scores

    def scores_of_task(self, task: int, samples: Samples, rows: Tensor) -> tuple[Tensor, Tensor]:
        """One task's scores and class scores, for some rows."""
        model, view = self.models[task], self._view(task, samples)
        if view.is_batch:  # the scores of its whole test set are kept between evaluations
            return task_score(model, view)[rows], view.scores_of(model.class_scores)[rows]
        part = view.subset(rows)
        return task_score(model, part), part.scores_of(model.class_scores)

    def distance(self, scores: Tensor) -> Tensor:
        return self.template.distance(scores)

    def keep(self, tasks: Sequence[int]) -> None:
        self.models = [self.models[task] for task in tasks]
        self.extractors = [self.extractors[task] for task in tasks]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.keep(range(len(self.models)))
        return twin

    def _views(self, samples: Samples) -> Iterator[tuple[InDomainModel, Samples]]:
        return ((model, self._view(task, samples)) for task, model in enumerate(self.models))

    def _view(self, task: int, samples: Samples) -> Samples:
        return samples.using(self.extractors[task], samples.experts[task : task + 1])


def task_score(model: InDomainModel, samples: Samples) -> Tensor:
    if type(model).score is InDomainModel.score:  # it reads class scores, which are kept already
        return model.score(samples)
    scores = samples.scores_of(model.score)
    if scores is None:
        raise PluginError(f"{type(model).__name__}.score returned None; return a tensor (n,).")
    return scores


def as_selector(spec: Any) -> Selector:
    """A fresh selector from a registered name, a class or an object."""
    built = registry.create("selectors", spec)
    if isinstance(built, InDomainModel):
        return PerTask(built)
    if isinstance(built, Selector):
        return built.copy()
    raise PluginError(
        f"The selector {spec!r} is a {type(built).__name__}; it must subclass InDomainModel or "
        "Selector. Wrap a scikit-learn detector in SklearnDetector."
    )


def selector_name(selector: Selector) -> str:
    cls = type(selector.template if isinstance(selector, PerTask) else selector)
    registered = registry.registered_name(cls)
    return registered[1] if registered else cls.__name__
