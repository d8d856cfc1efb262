"""Class names, kept in one order whatever the order in which domains came."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from tceem_avalanche.data.pad_labels import PAD_CLASSES
from tceem_avalanche.data.records import natural_order, one_spelling

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble


def class_numbers(ensemble: "ExpertEnsemble", labels: Iterable[str]) -> dict[str, int]:
    """Each label's class number, whatever its case. New names are added to the ensemble."""
    known = ensemble.class_names = ensemble.class_names or list(
        map(str, range(ensemble.num_classes))
    )
    spelling = one_spelling([*known, *labels])
    names = list(dict.fromkeys([*known, *spelling.values()]))
    is_sorted = known == sorted(known, key=natural_order)
    _rename(ensemble, sorted(names, key=natural_order) if is_sorted else names)
    return {label: ensemble.class_names.index(name) for label, name in spelling.items()}


def drop_unused_classes(ensemble: "ExpertEnsemble") -> None:
    """Names that no task has any more go; attack detection keeps both of its classes."""
    if ensemble.class_names and ensemble.class_names != PAD_CLASSES:
        used = sorted({number for task in ensemble.tasks for number in task.classes.tolist()})
        _rename(ensemble, [ensemble.class_names[number] for number in used])


def _rename(ensemble: "ExpertEnsemble", names: list[str]) -> None:
    """`names` keeps the order of the classes in use, on which the selector's columns rely."""
    numbers = [names.index(name) if name in names else -1 for name in ensemble.class_names]
    new = torch.tensor(numbers, dtype=torch.long, device=ensemble.device)
    ensemble.tasks = [replace(t, classes=new[t.classes], seen=new[t.seen]) for t in ensemble.tasks]
    ensemble.class_names = names
