"""Which task and classes an experience stands for, in our streams and in anyone's."""

from collections.abc import Sized
from itertools import count
from typing import Any

from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.streams.loading import source_of


class TaskNames:
    """Names training experiences, and tells which task a test set belongs to.

    An experience's `task_name` attribute decides; on a test set, None means no task. Without it,
    experience 3 is the task ``experience-3``, and test set 3 belongs to it if its stream is as
    long as the training stream.
    """

    def __init__(self) -> None:
        self._learned: dict[int, str] = {}
        self._stream_length: int | None = None

    def for_training(self, experience: Any, ensemble: ExpertEnsemble) -> str:
        if (name := getattr(experience, "task_name", None)) is not None:
            return name
        names = (f"experience-{number}" for number in count(_number(experience)))
        return next(name for name in names if ensemble.position(name) is None)

    def learned(self, experience: Any, name: str) -> None:
        self._learned[_number(experience)] = name
        self._stream_length = _length(experience)

    def for_test(self, experience: Any) -> str | None:
        if hasattr(experience, "task_name"):
            return experience.task_name
        if self._learned and _length(experience) != self._stream_length:
            return None
        name = f"experience-{_number(experience)}"
        return self._learned.get(
            _number(experience), None if name in self._learned.values() else name
        )


def class_count(experience: Any) -> int:
    """How many classes the experience's stream has, as far as it says."""
    groups = (getattr(experience, name, None) for name in ("classes_seen_so_far", "future_classes"))
    return 1 + max((int(number) for group in groups for number in group or ()), default=0)


def require_same_classes(experience: Any, ensemble: ExpertEnsemble) -> None:
    names, known = getattr(experience, "class_names", ()), ensemble.class_names
    if any(new.casefold() != old.casefold() for new, old in zip(names, known, strict=False)):
        raise TceemError(
            f"This stream numbers its classes {names}, but the ensemble {known}. Give the stream "
            "the same classes, or add the data with tceem learn, which matches classes by name."
        )


def describe_inputs(experience: Any, ensemble: ExpertEnsemble) -> None:
    """Our own streams name their classes, and read images as the command line does."""
    if names := getattr(experience, "class_names", None):
        ensemble.class_names = [*ensemble.class_names, *names[len(ensemble.class_names) :]]
        if not ensemble.preprocessing and source_of(experience.dataset) is not None:
            ensemble.preprocessing = {"mean": 0.0, "std": 1.0}
    elif ensemble.class_names:
        unnamed = range(len(ensemble.class_names), ensemble.num_classes)
        ensemble.class_names = [*ensemble.class_names, *map(str, unnamed)]


def _number(experience: Any) -> int:
    return experience.logging().current_experience


def _length(experience: Any) -> int | None:
    stream = experience.origin_stream
    # A slice of a stream counts as the whole that it was cut from.
    whole = getattr(stream.benchmark, "streams", {}).get(stream.name, stream)
    return len(whole) if isinstance(whole, Sized) else None
