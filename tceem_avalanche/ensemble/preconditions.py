"""Tests of whether an ensemble serves new data already, so that it needs no new expert."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.inference import predicting

type Precondition = Callable[[ExpertEnsemble, Samples], bool]
#: A task with fewer held-out samples cannot vouch for new data.
_LEAST_JUDGED = 20


def _require_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise TceemError(f"The {name} must lie between 0 and 1, not {value}.")


@dataclass
class AccuracyAtLeast:
    """Served if the ensemble classifies this share of the new samples correctly."""

    accuracy: float

    def __post_init__(self) -> None:
        _require_share("accuracy", self.accuracy)

    def __call__(self, ensemble: ExpertEnsemble, samples: Samples) -> bool:
        correct = ensemble.predict(samples).labels == samples.labels
        return int(correct.sum()) / len(samples) >= self.accuracy


@dataclass
class ShiftAtMost:
    """Served if the new inputs look like those of the learned tasks. Labels are not compared.

    The shift is 1 - 2 x the mean familiarity: about 0 for inputs drawn like a task's own, and 1
    if all of them score below everything that the tasks have seen. Two standard errors are added,
    so that too little evidence, on either side, counts as a shift.
    """

    shift: float

    def __post_init__(self) -> None:
        _require_share("shift", self.shift)

    def __call__(self, ensemble: ExpertEnsemble, samples: Samples) -> bool:
        if not ensemble.records.routing.selector.task_local:
            raise TceemError("The shift measure needs a task-local selector. Test by accuracy.")
        counts: dict[str, int] = {}
        for task in ensemble.tasks:
            own = (test.ranks.count if test.ranks else 0 for test in task.calibration.familiarities)
            counts[task.name] = min(counts.get(task.name, task.size), min(own, default=0))
        if not (judges := [name for name, count in counts.items() if count >= _LEAST_JUDGED]):
            return False
        found = predicting.predict(ensemble.records, samples, judges)
        known = found.scores.new_tensor([1 / counts[name] for name in judges])[found.tasks]
        # Familiarity errs on the high side for a small task, and its mean has a sampling error.
        error = math.sqrt((float(known.mean()) + 1 / len(samples)) / 3)
        return 1 - 2 * float(found.familiarity.mean()) + 2 * error <= self.shift


def is_served(
    ensemble: ExpertEnsemble, samples: Samples, precondition: Precondition | None
) -> bool:
    """A new class always needs a new expert."""
    if precondition is None or not ensemble.tasks:
        return False
    known = torch.cat([task.classes for task in ensemble.tasks])
    return bool(torch.isin(samples.classes, known).all()) and precondition(ensemble, samples)
