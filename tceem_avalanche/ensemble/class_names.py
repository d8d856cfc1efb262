"""Class names, kept in one order whatever the order in which domains came."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from torch import Tensor

from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.formats.names import class_spelling, natural_order
from tceem_avalanche.formats.pad_labels import PAD_CLASSES


def names_of(records: TaskSet) -> list[str]:
    """A name for every class, also for one that an adopted expert has brought by number."""
    names, numbers = records.class_names, range(len(records.class_names), records.num_classes)
    return [*names, *(f"class {number}" if names else str(number) for number in numbers)]


def with_classes(
    records: TaskSet, *sources: Iterable[str], beside: Sequence[str] = ()
) -> tuple[TaskSet, dict[str, int]]:
    """`records` with any new class names, and the number of each name, however it is spelt.

    Parameters
    ----------
    sources : the labels of each source. Those that one source tells apart stay apart.
    beside : all labels of the data, if only a part of it is learned now.
    """
    known = names_of(records)
    names = list(known)
    spelling: dict[str, str] = {}
    for labels in sources:
        spelling |= class_spelling(names, labels, beside)
        names = list(dict.fromkeys([*names, *spelling.values()]))
    if not records.is_numbered and known == sorted(known, key=natural_order):
        names.sort(key=lambda name: (natural_order(name), name))
    numbers = {name: number for number, name in enumerate(names)}
    return _renamed(records, names), numbers | {label: numbers[n] for label, n in spelling.items()}


def without_unused_classes(records: TaskSet) -> TaskSet:
    """Names that no task has any more go; but not in attack detection, or if numbers matter."""
    if records.is_numbered or not records.class_names or records.class_names == PAD_CLASSES:
        return records
    used = sorted({number for task in records.tasks for number in task.classes.tolist()})
    return _renamed(records, [records.class_names[number] for number in used])


def _renamed(records: TaskSet, names: list[str]) -> TaskSet:
    numbers = {name: number for number, name in enumerate(names)}
    new = [numbers.get(name, -1) for name in names_of(records)]
    return replace(renumbered(records, new), class_names=names)


def renumbered(records: TaskSet, new: list[int]) -> TaskSet:
    """`records`, with the number `new[c]` for each class c."""

    def moved(classes: Tensor) -> Tensor:
        return classes.new_tensor(new)[classes]

    tasks = (replace(t, classes=moved(t.classes), seen=moved(t.seen)) for t in records.tasks)
    return replace(records, tasks=tuple(tasks))
