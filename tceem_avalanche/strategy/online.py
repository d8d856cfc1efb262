"""Gathering an online stream's small experiences into the ones that they were cut from."""

from dataclasses import dataclass, field
from typing import Any

from avalanche.benchmarks.utils import concat_datasets

from tceem_avalanche.ensemble.task_set import TaskSet


@dataclass(eq=False)
class Gathered:
    """The parts of one original experience so far. They are held until the last has come."""

    origin: Any
    #: The model before the first part, and as the latest training on the parts left it.
    base: TaskSet
    latest: TaskSet
    parts: list[Any] = field(default_factory=list)
    size: int = 0
    learned: int = 0
    is_whole: bool = False

    def add(self, experience: Any, records: TaskSet) -> Any | None:
        """All parts so far if it is time to learn them: at the end, and whenever they double."""
        if records is not self.latest:  # the caller changed the model, so the rest is a top-up
            self.base = self.latest = records
            self.parts, self.learned = self.parts[self.learned :], 0
        self.parts.append(experience.dataset)
        self.size += len(experience.dataset)
        known = experience.logging()
        # Avalanche marks no part as the last if the parts come out even.
        self.is_whole = known.is_last_subexp or self.size >= len(self.origin.dataset)
        if not self.is_whole and len(self.parts) < 2 * self.learned:
            return None
        self.learned = len(self.parts)
        return concat_datasets(self.parts)


def origin_of(experience: Any) -> Any | None:
    """The experience that this one was cut from, in an online stream."""
    return getattr(experience.logging(), "origin_experience", None)
