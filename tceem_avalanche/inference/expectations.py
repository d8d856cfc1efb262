"""What each domain's records lead one to expect of its new inputs, for the tests of drift."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.data.concealing import LEAST_ROWS
from tceem_avalanche.ensemble.tables import own_columns
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.metrics.drift import Moments

#: New inputs may resemble a top-up alone, if it has so many samples that its means say something.
_LARGE_PART = 100

#: By domain: the moments of all its samples, and then those of its large parts.
type Expected = list[list[Moments]]


def held_out_counts(records: TaskSet) -> np.ndarray:
    """For each domain, the independent samples on which its familiarity was measured."""
    return np.array([sum(_count(t) for t in records.tasks if t.name == n) for n in records.names])


def class_shares(records: TaskSet) -> Expected | None:
    """The share of each class; None if a domain keeps no counts.

    If the learned samples had weights, new inputs may come as the samples did or as those say.
    """

    def shares(task: Task, classes: Tensor, counts: Tensor) -> Moments:
        sums = torch.bincount(classes.cpu(), counts.cpu().double(), records.num_classes)
        return Moments.of_shares(_array(sums / sums.sum()), *_sizes(task))

    def by_weight(task: Task) -> list[Moments]:
        is_counted = task.statistics or task.held_out  # an older file's counts may be made up
        return [shares(task, task.seen, task.class_counts)] if is_counted else []

    def by_sample(task: Task) -> list[Moments]:
        if not task.statistics:
            return by_weight(task)
        classes = torch.cat([task.seen[own[kept.classes]] for _, own, kept in task.statistics])
        return [shares(task, classes, torch.cat([kept.counts for *_, kept in task.statistics]))]

    weighted, counted = _by_domain(records, by_weight), _by_domain(records, by_sample)
    if weighted is None or counted is None:
        return None
    return [one + other for one, other in zip(weighted, counted, strict=True)]


def held_out_errors(records: TaskSet) -> np.ndarray:
    """For each domain, the share of its records' held-out samples that they got wrong, or 0."""
    counts = np.zeros((len(records.names), 2))
    for task in records.tasks:
        wrong = 1 - (task.held_out_accuracy or 0)
        counts[records.names.index(task.name)] += task.held_out * wrong, task.held_out
    return counts[:, 0] / counts[:, 1].clip(1)


def column_values(records: TaskSet) -> Expected | None:
    """The moments of each column of a table's tensor; None if a domain keeps none."""

    def values(task: Task) -> list[Moments]:
        parts = []
        for filler in task.fillers:
            mean, spread, given = _in_model_columns(
                records, task, filler.mean, filler.spread, 1 - filler.missing
            )
            are_few = task.size * given < LEAST_ROWS
            mean[are_few] = given[are_few] = np.nan
            # The filler's spread is that of a column whose empty cells hold the mean.
            count = np.nan_to_num(_count(task) * given)
            parts.append(Moments(mean, spread**2 / given, task.size, count))
        return parts

    return _by_domain(records, values)


def empty_cells(records: TaskSet) -> Expected | None:
    """The share of empty cells in each column of a table's tensor."""

    def shares(task: Task) -> list[Moments]:
        empty = _in_model_columns(records, task, *(filler.missing for filler in task.fillers))
        return [Moments.of_shares(own, *_sizes(task)) for own in empty]

    return _by_domain(records, shares)


def expected_image_statistics(records: TaskSet) -> Expected | None:
    """The moments of the images' `image_statistics`; None if a domain keeps none."""

    def values(task: Task) -> list[Moments]:
        parts = []
        for test in task.calibration.familiarities:
            if test.look is not None and test.look_ranks:
                (mean, spread), count = _array(test.look), min(_count(task), test.look_ranks.count)
                parts.append(Moments(mean, spread**2, task.size, count))
        return parts

    return _by_domain(records, values)


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def _in_model_columns(records: TaskSet, task: Task, *rows: Tensor) -> np.ndarray:
    """`rows` of the task's own columns, with NaN in the model's other columns."""
    wide, own = np.full((len(rows), *records.input_shape), np.nan), own_columns(records, [task])
    for target, row in zip(wide, rows, strict=True):
        target[own[0].tolist() if own else slice(None)] = _array(row)
    return wide


def _by_domain(records: TaskSet, parts_of: Callable[[Task], list[Moments]]) -> Expected | None:
    domains: dict[str, list[Moments]] = {name: [] for name in records.names}
    for task in records.tasks:
        domains[task.name] += parts_of(task)
    if not all(domains.values()):
        return None
    return [
        [Moments.pooled(parts), *(p for p in parts if p.size >= _LARGE_PART)]
        for parts in domains.values()
    ]


def _sizes(task: Task) -> tuple[int, int]:
    return task.size, _count(task)


def _count(task: Task) -> int:
    """Held-out samples are counted by subject, and so say how many are independent."""
    counts = [test.ranks.count for test in task.calibration.familiarities if test.ranks]
    return min(counts, default=task.size)
