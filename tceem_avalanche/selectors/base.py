"""The two contracts that a selector plugin can implement."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.state import Component


class _Scorer(Component):
    #: False if `samples.features` is never read, so that no extractor is built or kept.
    uses_features = True

    def distance(self, scores: Tensor) -> Tensor:
        """The distance behind a score, for the `paper` and `softmax` fusion rules."""
        return -scores


class InDomainModel(_Scorer):
    """Learns what one task's inputs look like. The platform fits one copy per task.

    Examples
    --------
    >>> class Centre(InDomainModel):
    ...     def fit(self, samples):
    ...         self.centre = samples.features.mean(0)
    ...     def score(self, samples):
    ...         return -(samples.features - self.centre).norm(dim=1)
    """

    def fit(self, samples: Samples) -> None:
        """Learn from this task's `samples.features` and `samples.labels`."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(samples)")

    def score(self, samples: Samples) -> Tensor:
        """(n,); higher means more like this task. By default, the best of `class_scores`."""
        class_scores = samples.scores_of(self.class_scores)
        if class_scores is None:
            raise NotImplementedError(f"{type(self).__name__} must define score(samples)")
        return class_scores.amax(1)

    def class_scores(self, samples: Samples) -> Tensor | None:
        """Optional: (n, classes of this task), in ascending order of class number."""
        return None


class Selector(_Scorer):
    """Scores all tasks at once, for methods that pool statistics over tasks."""

    #: True if a task's scores depend on that task alone, and so stay as they are.
    task_local = False
    #: False for the reference selectors, which score all inputs alike.
    reads_inputs = True

    def add_task(self, samples: Samples) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define add_task(samples)")

    def score(self, samples: Samples) -> Tensor:
        """(n, tasks); higher means more like that task. By default, the best of `class_scores`."""
        if (class_scores := self.class_scores(samples)) is None:
            raise NotImplementedError(f"{type(self).__name__} must define score(samples)")
        return torch.stack([torch.as_tensor(part).amax(1) for part in class_scores], 1)

    def class_scores(self, samples: Samples) -> Sequence[Tensor] | None:
        """Optional: for each task, (n, its classes), in ascending order of class number."""
        return None

    def keep(self, tasks: Sequence[int]) -> None:
        """Optional: drop every trace of all tasks but those at these positions."""
        raise TceemError(
            f"The selector {type(self).__name__} pools statistics over tasks, so one task cannot "
            "be taken out again. Train anew without it, or use a selector that defines keep."
        )

    def without(self, held_out: Samples, classes: Tensor) -> "Selector | None":
        """Optional: a copy that has not seen these samples of the latest task, of these classes.

        It saves fitting a second time for calibration.
        """
        return None

    def copy(self) -> Self:
        """A copy that can be changed without touching this selector."""
        return copy.deepcopy(self)
