"""Fitting the selector to one more task, and calibrating it."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from tceem_avalanche.ensemble.calibration import MIN_HELD_OUT, Calibration
from tceem_avalanche.ensemble.familiarity import Familiarity
from tceem_avalanche.ensemble.routing import Fitted
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.inference.adapted import AdaptedBackbone, seen_through
from tceem_avalanche.learning.folds import first_fold, folds
from tceem_avalanche.selectors.view import View

#: Two fits are compared on so many rows. With fewer held out, the gap is mostly noise.
_COMPARED_ROWS, _LEAST_COMPARED = 300, 20
#: In a small task, flattery falls a little more slowly than one over the size.
_CREDITED = 0.85


class SelectorFit(NamedTuple):
    #: On all the samples unless it `fits_once`, and without the first of their `folds`.
    fitted: Fitted
    trial: Fitted
    calibration: Calibration
    #: How many samples that rests on.
    held_out: int


def fit_selector(
    records: TaskSet,
    samples: View,
    backbones: Sequence[AdaptedBackbone] = (),
) -> SelectorFit:
    """The selector with this task, calibrated by copies of it that have not seen a part.

    `backbones` hold the task's own adapters, if it has any.
    """
    routing, classes = records.routing, samples.classes
    is_local, once = routing.selector.task_local, routing.selector.fits_once
    fitted = first = routing.fit(first_fold(samples)[0] if once else samples)
    parts: list[View] = []
    found, fall = [], 0.0
    for rest, held_out in islice(folds(samples), None if is_local and not once else 1):
        trial = fitted if once or rest is samples else routing.trial(fitted, rest, held_out)
        found.append(routing.newest(trial, records.tasks, held_out.unlabelled(), len(classes)))
        first = first if parts else trial
        is_first_trial = trial is not fitted and not parts
        if is_first_trial and is_local and len(held_out) >= _LEAST_COMPARED:
            share = len(rest) / len(samples)
            fall = _fall(records, fitted, trial, rest, found[0].tasks[:, 0], share)
        parts.append(held_out)
    if sum(map(len, parts)) < MIN_HELD_OUT:  # too few, but a faulty selector must still fail here
        routing.newest(fitted, records.tasks, samples.unlabelled(), len(classes))
        untested = Calibration(familiarities=(Familiarity.of(None, samples),))
        return SelectorFit(fitted, first, untested, 0)
    if backbones:
        # A set's mean lies between no adapters and a task's own, so allow for the lower scores.
        seen = seen_through(backbones, parts[0].unlabelled())
        view = View(seen, samples.extractor, samples.experts)
        adapted = routing.newest(first, records.tasks, view, len(classes)).tasks[:, 0]
        fall += max(0.0, _lowest_quarter(found[0].tasks[:, 0]) - _lowest_quarter(adapted))
    scores = torch.cat([part.tasks[:, 0] for part in found]) - fall
    by_class = torch.cat([p.classes[0] for p in found if p.classes]) if found[0].classes else None
    calibration = Calibration.fit(samples, parts, scores, by_class)
    return SelectorFit(fitted, first, calibration, len(scores))


def _lowest_quarter(scores: Tensor) -> float:
    """The mean of that quarter of the `scores`."""
    return float(scores.sort().values[: -(-len(scores) // 4)].mean())


def _fall(
    records: TaskSet, fitted: Fitted, trial: Fitted, rest: View, new_scores: Tensor, share: float
) -> float:
    """How much lower the kept fit will score new inputs than the `trial`, which saw a `share`.

    A fit flatters its own rows, by an amount that falls as one over their number. So the change on
    rows that both fits saw, plus the flattery that the kept one has lost, is that on new rows.
    """
    some = rest.subset(torch.arange(0, len(rest), -(-len(rest) // _COMPARED_ROWS)))
    kept, tried = (
        records.routing.newest(fit, records.tasks, some.unlabelled(), len(rest.classes)).tasks[:, 0]
        for fit in (fitted, trial)
    )
    flattery = (tried.median() - new_scores.median()).clamp_min(0)
    return max(0.0, float((tried - kept).median() - _CREDITED * (1 - share) * flattery))
