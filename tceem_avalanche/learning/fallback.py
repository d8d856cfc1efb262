"""Routing by the experts' own activations, for inputs that the features do not suit."""

import math
from dataclasses import replace

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.routing import PerTask
from tceem_avalanche.ensemble.task import Fallback
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.learning.selector_fit import fit_selector
from tceem_avalanche.selectors.activations import Activations
from tceem_avalanche.selectors.view import View

_TRIAL_ROWS = 5000
#: The features are plainly worse if they make this many times the expert's errors, and some more.
_FACTOR, _POINTS, _ERRORS = 2.0, 0.03, 3


def is_unknown(samples: Samples) -> bool:
    """Whether the inputs are other than a row of numbers, a small image or a colour photo."""
    shape, kind = samples.shape, input_kind(samples.shape)
    if -1 in shape or (kind == "vector" and len(shape) > 1):
        return True
    if kind == "vector":  # whole numbers may be token ids
        return not samples.first.is_floating_point()
    return kind == "photo" and not (len(shape) == 3 and shape[0] == 3)


def is_plainly_worse(error: float, experts_error: float, count: float) -> bool:
    """For two error rates on `count` held-out samples."""
    return error > _FACTOR * experts_error + _POINTS + _ERRORS / count


def fit_fallback(
    records: TaskSet, view: View, expert: Expert, error: float | None
) -> Fallback | None:
    """None where the selector's `error` is so low that no expert could be plainly better."""
    if len(view.classes) > 1 and not is_plainly_worse(error or 0.0, 0.0, math.inf):
        return None
    rest, held_out = first_fold(view.at_most(_TRIAL_ROWS) if expert.tested is None else view)

    def beats(candidate: Expert) -> bool:
        own = candidate.error_on(held_out, candidate.tested)
        return is_plainly_worse(error or 0.0, own, len(held_out))

    is_needed = len(held_out) > 0 and not expert.is_adopted and beats(expert)
    if is_needed and expert.tested is None:
        # The expert has trained on these, so a second one must confirm it.
        is_needed = bool(expert.retrain and beats(Expert(expert.retrain(rest), rest.classes)))
    own = fit_selector(replace(records, routing=PerTask(Activations())), view)
    assert own.fitted.in_domain is not None
    return Fallback(own.fitted.in_domain, own.calibration, is_needed)
