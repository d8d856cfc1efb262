"""The two kinds of selector, behind one interface. No other module tests for their classes."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tceem_avalanche import registry
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.errors import PluginError
from tceem_avalanche.selectors.base import InDomainModel, Scorer, Selector, task_score
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import Component


class Scores(NamedTuple):
    """For n inputs: (n, tasks), and if the selector scores classes, (n, its classes) per task."""

    tasks: Tensor
    classes: list[Tensor] | None


class Fitted(NamedTuple):
    routing: Routing
    in_domain: InDomainModel | None


@dataclass(frozen=True, eq=False)
class Routing(Component):
    """A selector at work. Nothing changes in place: fitting and forgetting give a new routing."""

    selector: Any
    #: Whether each task has an in-domain model, which may then have an extractor of its own.
    per_task = False

    @property
    def name(self) -> str:
        registered = registry.registered_name(type(self.selector))
        return registered[1] if registered else type(self.selector).__name__

    def fit(self, samples: View) -> Fitted:
        """The routing with one more task, and what that task's record keeps."""
        raise NotImplementedError

    def trial(self, fitted: Fitted, rest: View, held_out: View) -> Fitted:
        """As `fitted`, but from `rest` alone."""
        return self.fit(rest)

    def newest(self, fitted: Fitted, earlier: Sequence[Task], view: View, classes: int) -> Scores:
        """The scores of the task just `fitted`, which has so many `classes`."""
        raise NotImplementedError

    def read(self, tasks: Sequence[Task], chosen: Sequence[int], view: View) -> Scores:
        """The scores of the `tasks` at the positions `chosen`. `view` has all their experts."""
        raise NotImplementedError

    def keep(self, positions: Sequence[int]) -> Routing:
        return self

    def _checked(self, values: Any, method: str, view: View, *width: int) -> Tensor:
        if torch.compiler.is_exporting():
            return values.float()
        values, shape = torch.as_tensor(values, device=view.device).float(), (len(view), *width)
        if values.shape != shape:
            problem = f"the shape {tuple(values.shape)} where {shape} was expected"
        elif not values.isfinite().all():
            problem = "NaN or infinite values; look for a division by zero or a log of zero"
        else:
            return values
        raise PluginError(f"The {method} of the selector {self.name} gave {problem}.")


class PerTask(Routing):
    """Each task's record holds its own fitted copy of the in-domain model `selector`."""

    per_task = True

    def fit(self, samples: View) -> Fitted:
        model = copy.deepcopy(self.selector)
        model.fit(samples)
        return Fitted(self, model)

    def newest(self, fitted: Fitted, earlier: Sequence[Task], view: View, classes: int) -> Scores:
        own = view.using(view.extractor, view.experts[-1:])
        return self._joined([self._read_one(fitted.in_domain, own, classes)])

    def read(self, tasks: Sequence[Task], chosen: Sequence[int], view: View) -> Scores:
        own = ((task, view.using(task.extractor, [task.expert])) for task in _at(tasks, chosen))
        return self._joined([self._read_one(t.in_domain, v, len(t.seen)) for t, v in own])

    def _read_one(self, model: Any, view: View, classes: int) -> tuple[Tensor, Tensor | None]:
        # First, as `score` may derive from them and would get the blame for their faults.
        if (by_class := view.scores_of(model.class_scores)) is not None:
            by_class = self._checked(by_class, "class_scores", view, classes)
        return self._checked(task_score(model, view), "score", view), by_class

    def _joined(self, parts: list[tuple[Tensor, Any]]) -> Scores:
        scores, by_class = map(list, zip(*parts, strict=True))
        has_classes = all(part is not None for part in by_class)
        return Scores(torch.stack(scores, 1), by_class if has_classes else None)


class Pooled(Routing):
    """One `Selector` holds the state of all tasks, in the feature space of the first."""

    def fit(self, samples: View) -> Fitted:
        selector = self.selector.copy()
        selector.add_task(samples)
        return Fitted(Pooled(selector), None)

    def trial(self, fitted: Fitted, rest: View, held_out: View) -> Fitted:
        without = fitted.routing.selector.without(held_out, rest.classes)
        return self.fit(rest) if without is None else Fitted(Pooled(without), None)

    def newest(self, fitted: Fitted, earlier: Sequence[Task], view: View, classes: int) -> Scores:
        widths = [*(len(task.seen) for task in earlier), classes]
        return self._read(fitted.routing.selector, widths, [len(earlier)], view)

    def read(self, tasks: Sequence[Task], chosen: Sequence[int], view: View) -> Scores:
        view = view.using(tasks[0].extractor, view.experts)
        return self._read(self.selector, [len(task.seen) for task in tasks], chosen, view)

    def keep(self, positions: Sequence[int]) -> Routing:
        selector = self.selector.copy()
        selector.keep(list(positions))
        return Pooled(selector)

    def _read(self, selector: Any, widths: list[int], chosen: Sequence[int], view: View) -> Scores:
        if (parts := selector.class_scores(view)) is not None:
            if len(parts) != len(widths):
                raise PluginError(f"{self.name}: class_scores must give a tensor per task.")
            parts = [self._checked(parts[i], "class_scores", view, widths[i]) for i in chosen]
        scores = self._checked(selector.score(view), "score", view, len(widths))
        return Scores(scores[:, list(chosen)], parts)


def _at(tasks: Sequence[Task], positions: Sequence[int]) -> list[Task]:
    return [tasks[position] for position in positions]


def routing_for(spec: Any) -> Routing:
    """The routing of a selector that is given by registered name, as a class or as an object."""
    built: Scorer = registry.create("selectors", spec)
    if isinstance(built, InDomainModel):
        return PerTask(built)
    if isinstance(built, Selector):
        return Pooled(built.copy())
    raise PluginError(
        f"The selector {spec!r} is a {type(built).__name__}; it must subclass InDomainModel or "
        "Selector. Wrap a scikit-learn detector in SklearnDetector."
    )
