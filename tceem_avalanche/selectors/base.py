"""The two contracts that a selector plugin can implement."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from tceem_avalanche.errors import PluginError, TceemError
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import Component


class Scorer(Component):
    """What the two kinds of selector have in common."""

    #: False if `samples.features` is never read, so that no extractor is built or kept.
    uses_features = True
    #: True if a task's scores depend on that task alone, and so stay as they are.
    task_local = True
    #: False for the reference selectors, which score all inputs alike.
    reads_inputs = True
    #: True to be fitted on blurred features where a class has so few samples that its statistics
    #: would give them away.
    conceals = False
    #: True if fitting is slow. It is then fitted once for each task, without the part of the
    #: samples that calibrates it.
    fits_once = False
    #: True if it reads inside the task's expert, which merging would replace.
    reads_expert = False
    #: True for the default, which `activations` may replace where the features are poor.
    may_give_way = False

    def distance(self, scores: Tensor) -> Tensor:
        """The distance behind a score, for the `paper` and `softmax` fusion rules."""
        return -scores


class InDomainModel(Scorer):
    """Learns what one task's inputs look like. The platform fits one copy per task.

    Examples
    --------
    >>> class Centre(InDomainModel):
    ...     def fit(self, samples):
    ...         self.centre = samples.features.mean(0)
    ...     def score(self, samples):
    ...         return -(samples.features - self.centre).norm(dim=1)
    """

    #: A task whose rough score lies within this of the best is also scored in full.
    rough_margin = 0.0

    def fit(self, samples: View) -> None:
        """Learn from this task's `samples.features` and `samples.labels`."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(samples)")

    def score(self, samples: View) -> Tensor:
        """(n,); higher for `samples` more like this task. By default, the best class score."""
        class_scores = samples.scores_of(self.class_scores)
        if class_scores is None:
            raise NotImplementedError(f"{type(self).__name__} must define score(samples)")
        return class_scores.amax(1)

    def class_scores(self, samples: View) -> Tensor | None:
        """Optional: (`samples`, classes of this task), in ascending order of class number."""
        return None

    def rough_score(self, samples: View) -> Tensor:
        """Optional: a cheap stand-in for the `score` of `samples`, (n,).

        Among many tasks, only those that it ranks highest are then scored in full.
        """
        raise NotImplementedError

    @property
    def has_rough_score(self) -> bool:
        return type(self).rough_score is not InDomainModel.rough_score

    @classmethod
    def rough_scorer(cls, models: Sequence[Any]) -> Callable[[View], Tensor]:
        """The rough scores of all `models`, (n, models). Override it to compute them at once."""
        return partial(_each_rough_score, models)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # One that scores in its own way cannot use its parent's stand-in.
        if vars(cls).keys() & {"score", "class_scores"} and "rough_score" not in vars(cls):
            cls.rough_score = InDomainModel.rough_score  # type: ignore[method-assign]


def _each_rough_score(models: Sequence[InDomainModel], samples: View) -> Tensor:
    return torch.stack([samples.scores_of(model.rough_score) for model in models], 1)


def task_score(model: InDomainModel, samples: View) -> Tensor:
    if type(model).score is InDomainModel.score:  # it reads class scores, which are kept already
        return model.score(samples)
    scores = samples.scores_of(model.score)
    if scores is None:
        raise PluginError(f"{type(model).__name__}.score returned None; return a tensor (n,).")
    return scores


class Selector(Scorer):
    """Scores all tasks at once, for methods that pool statistics over tasks."""

    task_local = False

    def add_task(self, samples: View) -> None:
        """Learn one more task from `samples.features` and `samples.labels`."""
        raise NotImplementedError(f"{type(self).__name__} must define add_task(samples)")

    def score(self, samples: View) -> Tensor:
        """(`samples`, tasks); higher for a likelier task. By default, the best class score."""
        if (class_scores := self.class_scores(samples)) is None:
            raise NotImplementedError(f"{type(self).__name__} must define score(samples)")
        return torch.stack([torch.as_tensor(part).amax(1) for part in class_scores], 1)

    def class_scores(self, samples: View) -> Sequence[Tensor] | None:
        """Optional: for each task, (`samples`, its classes), in ascending order of class number."""
        return None

    def keep(self, tasks: Sequence[int]) -> None:
        """Optional: drop every trace of all tasks but those at these positions."""
        raise TceemError(
            f"The selector {type(self).__name__} pools statistics over tasks, so one task cannot "
            "be taken out again. Train anew without it, or use a selector that defines keep."
        )

    def without(self, held_out: View, classes: Tensor) -> Selector | None:
        """Optional: a copy that has not seen `held_out`, of the latest task and its `classes`.

        It saves fitting a second time for calibration.
        """
        return None

    def copy(self) -> Self:
        """A copy that can be changed without touching this selector."""
        return copy.deepcopy(self)
