"""Giving a class another name, or the name of another class."""

from dataclasses import replace

from tceem_avalanche.ensemble.class_names import names_of, renumbered
from tceem_avalanche.ensemble.operating_point import OperatingPoint
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import natural_order
from tceem_avalanche.formats.pad_labels import PAD_CLASSES


def with_class_named(records: TaskSet, number: int, name: str) -> TaskSet:
    """`records`, in which the class with this `number` is called `name`.

    If another class has that name, the two become one. A record that has learned both keeps an
    output for each, and the two are added up. Thresholds survive only a plain change of name.
    """
    before = names_of(records)
    if before == PAD_CLASSES:
        raise TceemError("A model that detects attacks keeps the names bona fide and attack.")
    after = [name if own == number else old for own, old in enumerate(before)]
    names = list(dict.fromkeys(after))
    if is_joined := len(names) < len(before):
        _require_joinable(records, before[number], name, len(names))
    if not records.is_numbered and before == sorted(before, key=natural_order):
        names.sort(key=lambda own: (natural_order(own), own))
    numbers = list(map(names.index, after))

    def kept(point: OperatingPoint | None) -> OperatingPoint | None:
        return None if is_joined or not point else replace(point, normal=numbers[point.normal])

    return replace(
        renumbered(records, numbers),
        class_names=names,
        operating_point=kept(records.operating_point),
        stale_thresholds=kept(records.stale_thresholds),
    )


def _require_joinable(records: TaskSet, old: str, new: str, remaining: int) -> None:
    if records.is_numbered:
        raise TceemError(
            f"This model was given class numbers, which must keep their meaning, so {old!r} cannot "
            f"join {new!r}. Map the two numbers to one in the data, and train again."
        )
    if remaining < 2:
        raise TceemError(
            f"Joining {old!r} and {new!r} would leave one class. To swap two names, rename one of "
            "them to a third name first."
        )
