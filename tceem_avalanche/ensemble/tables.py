"""The records of a table model, each of which reads the columns in its own format."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.missing import completed_with, filled
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.formats.tables.table_format import TableFormat


def own_columns(records: TaskSet, tasks: Sequence[Task]) -> list[Tensor] | None:
    """Where each task's columns stand in the model's rows. None if all read them whole."""
    if all(task.table in (None, records.preprocessing) for task in tasks):
        return None
    whole = TableFormat(**records.preprocessing)
    formats = (TableFormat(**task.table or records.preprocessing) for task in tasks)
    positions = [one.positions_in(whole) for one in formats]
    if all(own == list(range(whole.shape[0])) for own in positions):
        return None
    return [tasks[0].classes.new_tensor(own) for own in positions]


def completed(records: TaskSet, samples: Samples) -> Samples:
    """`samples` with their empty cells filled, or themselves if they have none."""
    if not records.fillers:
        return samples
    if torch.compiler.is_exporting():
        return samples.with_inputs(_filled(records, samples.inputs), samples)
    return completed_with(lambda rows: _filled(records, rows), samples)


def _filled(records: TaskSet, rows: Tensor) -> Tensor:
    """By the records of each format in turn, in an order that is not that of learning."""
    tasks = sorted(records.tasks, key=lambda task: (task.name, task.origins))
    if (columns := own_columns(records, tasks)) is None:
        return filled(rows, [filler for task in tasks for filler in task.fillers])
    for table in {str(task.table): task.table for task in tasks}.values():
        alike = [place for place, task in enumerate(tasks) if task.table == table]
        own, fillers = columns[alike[0]], [f for place in alike for f in tasks[place].fillers]
        rows = rows.index_copy(1, own, filled(rows[:, own], fillers))
    return rows
