"""Which task an experience stands for, in our streams and in anyone's."""

from collections.abc import Sized
from itertools import count
from typing import Any

from tceem_avalanche.ensemble.model import ExpertEnsemble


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


def _number(experience: Any) -> int:
    return experience.logging().current_experience


def _length(experience: Any) -> int | None:
    stream = experience.origin_stream
    # A slice of a stream counts as the whole that it was cut from.
    whole = getattr(stream.benchmark, "streams", {}).get(stream.name, stream)
    return len(whole) if isinstance(whole, Sized) else None
