"""Routing by the experts' own activations, for inputs that the features do not suit."""

from collections.abc import Sequence
from dataclasses import replace

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.features.auto import input_kind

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


def as_answering(tasks: Sequence[Task]) -> list[Task]:
    """`tasks`, led by their experts if the features have failed one of them.

    The scores of the two selectors cannot be compared, so all tasks change over together.
    """
    if not any(task.standby and task.standby.is_needed for task in tasks):
        return list(tasks)
    tasks = [replace(task, statistics=()) for task in tasks]
    if not all(task.standby for task in tasks):  # the selector must route, but picks no class
        return [replace(t, calibration=replace(t.calibration, class_weight=0.0)) for t in tasks]
    return [
        replace(t, extractor=None, in_domain=t.standby.in_domain, calibration=t.standby.calibration)
        for t in tasks
        if t.standby
    ]
