"""The three comparisons of ``tceem drift``: familiarity, answers, and columns or look.

Each gives a p-value that is corrected for its own classes or columns, or None if the model keeps
too little for it. A class or column has moved if its corrected p-value is under the `level`.
"""

import math

import numpy as np
from torch import Tensor

from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.missing import tamed
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.formats.tables.column_kinds import CATEGORY
from tceem_avalanche.formats.tables.table_format import CATEGORY_WIDTH
from tceem_avalanche.inference import expectations
from tceem_avalanche.metrics.drift import MeanShift, excess_p_value, mean_shift
from tceem_avalanche.report.drift import AnswerDrift, ColumnDrift

#: The share of the false-alarm rate that each comparison gets.
SHARE = 1 / 3
#: An input may come from any domain that has this much of the membership of its likeliest.
_POSSIBLE = 0.01
_LOOKS = "brightness", "contrast", "roughness"


def familiarity_p_value(records: TaskSet, found: Prediction, below: float) -> float | None:
    """Of as many inputs with a familiarity under `below`, in all domains together.

    One domain's share says less: the domain that spreads widest collects the others' outliers.
    """
    if found.familiarity.isnan().any():
        return None
    count = 1 / (1 / expectations.held_out_counts(records))[found.tasks.numpy()].mean()
    return excess_p_value(int((found.familiarity < below).sum()), len(found.labels), below, count)


def answer_drift(
    records: TaskSet, found: Prediction, level: float
) -> tuple[float | None, dict[str, AnswerDrift]]:
    """The likeliest classes against the learned class frequencies.

    A wrong answer moves two classes' shares, so they may differ by the model's rate of errors.
    """
    names, likeliest = names_of(records)[: records.num_classes], found.log_probs.max(1)
    marks = likeliest.indices.numpy()[:, None] == np.arange(len(names))
    if (expected := expectations.class_shares(records)) is None:
        shares = zip(names, marks.mean(0).tolist(), strict=True)
        return None, {n: AnswerDrift(learned=None, now=now, has_moved=False) for n, now in shares}
    measured = expectations.held_out_errors(records)[found.tasks.numpy()].mean()
    errors = max(float(measured), 1 - float(likeliest.values.exp().mean()))
    shift = mean_shift(marks, expected, *_origins(found), allowance=errors)
    p_values = shift.p_value * (1 if len(names) == 2 else len(names))
    answers = {
        name: AnswerDrift(learned=float(learned), now=float(now), has_moved=bool(p < level))
        for name, learned, now, p in zip(names, shift.learned, marks.mean(0), p_values, strict=True)
    }
    return float(p_values.min()), answers


def column_drift(
    records: TaskSet, found: Prediction, rows: Tensor, level: float
) -> tuple[float | None, list[ColumnDrift]]:
    """The mean of each column of the encoded `rows`, and its share of empty cells."""
    values, gaps = expectations.column_values(records), expectations.empty_cells(records)
    if values is None or gaps is None:
        return None, []
    origins, rows = _origins(found), rows.clone()
    for domain in found.tasks.unique():  # outliers are cut back, as they were in the learned rows
        rows[found.tasks == domain] = tamed(rows[found.tasks == domain])
    means = mean_shift(rows.numpy(), values, *origins)
    empty = mean_shift(rows.isnan().numpy(), gaps, *origins)
    comparisons, columns, start = 2 * rows.shape[1], [], 0
    each = level / comparisons
    for spec in records.preprocessing["columns"]:
        if spec["kind"] == CATEGORY:
            bits = slice(start, start + CATEGORY_WIDTH)
            sizes = np.nan_to_num(np.abs(means.deviations[bits]))
            bit = start + int(np.lexsort((-sizes, means.p_value[bits]))[0])
            own = _column(spec["name"], means, bit, each)
            size = own["deviations"] and abs(own["deviations"])  # a hash's sign means nothing
            own.update({"measure": "categories", "learned": None, "now": None, "deviations": size})
            columns += [own] * (not math.isnan(means.now[bit]))
            start += CATEGORY_WIDTH
            continue
        if not math.isnan(means.now[start]):
            units = spec.get("offset", 0), spec.get("scale", 1)
            columns.append(_column(spec["name"], means, start, each, *units))
        own = _column(spec["name"], empty, start, each)
        if own["has_moved"] or (rows[:, start].isnan().any() and np.isfinite(empty.now[start])):
            own["measure"] = "empty"
            columns.append(own)
        start += 1
    columns.sort(key=lambda own: (not own["has_moved"], -abs(own["deviations"] or 0)))
    return comparisons * float(min(means.p_value.min(), empty.p_value.min())), columns


def look_drift(
    records: TaskSet, found: Prediction, image_statistics: np.ndarray, level: float
) -> tuple[float | None, list[ColumnDrift]]:
    """The means of `image_statistics`, (n, 3), which a new lamp or a lens out of focus moves."""
    if (expected := expectations.expected_image_statistics(records)) is None:
        return None, []
    shift = mean_shift(image_statistics, expected, *_origins(found))
    columns = [_column(name, shift, i, level / len(_LOOKS)) for i, name in enumerate(_LOOKS)]
    return len(_LOOKS) * float(shift.p_value.min()), columns


def _column(
    name: str, shift: MeanShift, place: int, level: float, offset: float = 0, scale: float = 1
) -> ColumnDrift:
    deviations = float(shift.deviations[place])
    return ColumnDrift(
        column=name,
        measure="mean",
        learned=offset + scale * float(shift.learned[place]),
        now=offset + scale * float(shift.now[place]),
        deviations=deviations if math.isfinite(deviations) else None,
        has_moved=bool(shift.p_value[place] < level),
    )


def _origins(found: Prediction) -> tuple[np.ndarray, np.ndarray]:
    """Each input's likeliest domain, (n,), and all that it may come from, (n, domains)."""
    membership = found.membership.numpy()
    return found.tasks.numpy(), membership >= _POSSIBLE * membership.max(1, keepdims=True)
