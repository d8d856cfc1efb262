"""Taking one record out of a model, and noticing when a new one should be."""

from typing import Any

import torch
from scipy.special import bdtrc

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.class_names import names_of, without_unused_classes
from tceem_avalanche.ensemble.tables import completed
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.inference.predicting import predict

#: An answer is sure from this confidence on, for an input that is not unfamiliar.
_SURE, _UNFAMILIAR = 0.8, 0.05
#: How often, at most, right labels are said to contradict a domain.
_FALSE_ALARMS = 0.01
_CHECKED_SAMPLES = 2000


def record_name(task: Task) -> str:
    """Such as ``line/2``, for the second record of the domain `line`."""
    return f"{task.name}/{task.number}"


def without_record(records: TaskSet, name: str) -> TaskSet:
    """The set as it would be if the record with this `record_name` had never been learned."""
    names = list(map(record_name, records.tasks))
    if name not in names:
        domain = name.rpartition("/")[0] or name
        if (holder := records.holder(domain)) not in (None, domain):
            raise TceemError(
                f"{domain!r} was merged into {holder!r}, whose parts cannot go singly."
            )
        own = [record_name(task) for task in records.tasks if task.name == domain]
        raise unknown_name("record", name, own or names)
    return without_unused_classes(records.without_positions([names.index(name)]))


def contradictions(records: TaskSet, domain: str, samples: Samples) -> list[str]:
    """Where the labels of a top-up differ from what `domain` is sure of, as a clause for a class.

    Of the answers that are 80% sure, a fifth may be wrong. A class is named if the labels differ
    from more of them than chance then explains. Samples that look new, or that have a class which
    is new to the domain, contradict nothing.

    Parameters
    ----------
    records : the model before the top-up, with the class numbers that `samples` use.
    domain : the one that is topped up.
    samples : the top-up.
    """
    known = torch.cat([task.classes for task in records.tasks if task.name == domain]).unique()
    table = samples.table
    samples = samples.subset(torch.arange(0, len(samples), 1 + len(samples) // _CHECKED_SAMPLES))
    labels, names = samples.labels, names_of(records)
    found = predict(records, _as_read_by(records, samples, table) if table else samples)
    is_sure = (found.confidence >= _SURE) & ~(found.familiarity < _UNFAMILIAR)
    is_sure &= (found.tasks == records.names.index(domain)) & torch.isin(labels, known)
    clauses = []
    for number in known.tolist():
        given = labels[is_sure & (found.labels == number)]
        others = given[given != number]
        if bdtrc(len(others) - 1, len(given), 1 - _SURE) < _FALSE_ALARMS / len(known):
            commonest = names[int(others.bincount().argmax())]
            clauses.append(
                f"of {len(given)} that it is sure are {names[number]!r}, {len(others)} have "
                f"another label, such as {commonest!r}"
            )
    return clauses


def _as_read_by(records: TaskSet, samples: Samples, table: dict[str, Any]) -> Samples:
    """Rows of the format `table` in the model's columns. Those that it lacks are empty."""
    own, model = TableFormat(**table), TableFormat(**records.preprocessing)
    both, rows = TableFormat.union([own, model]), samples.as_given.inputs
    wide = rows.new_full((len(rows), *both.shape), torch.nan)
    wide[:, own.positions_in(both)] = rows
    return completed(records, Samples(wide[:, model.positions_in(both)]))
