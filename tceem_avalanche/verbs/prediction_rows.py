"""A row of answers for each input, as a CSV file or a DataFrame."""

import csv
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.files import (
    PREDICTIONS,
    printable,
    require_writable,
    spreadsheet_text,
    writing_text,
)
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.formats.tables.table_files import is_frame
from tceem_avalanche.formats.unlabelled import Batch, unlabelled_batches
from tceem_avalanche.progress import track

COLUMNS = ("label", "confidence", "domain", "abstained", "familiarity", "error")


def write_predictions(
    ensemble: ExpertEnsemble,
    inputs: Sequence[Path],
    out: Path | None,
    probabilities: bool = False,
    force: bool = False,
    **options: Any,
) -> int:
    """One row per input, to `out` or standard output. Returns how many could not be read.

    `probabilities` adds a column for each class. `options` are those of `ExpertEnsemble.predict`.
    """
    given = unlabelled_batches(inputs, input_format(ensemble.input_shape, ensemble.preprocessing))
    if out is not None:
        require_writable(out, PREDICTIONS, [*inputs, *given.files], force)
    header = [*given.columns, *COLUMNS, *_probability_columns(ensemble, probabilities)]
    batches = (
        given.batches if out is None else track(given.batches, "Classifying", given.batch_count)
    )
    failed, text = 0, lru_cache(1024)(lambda cell: spreadsheet_text(printable(str(cell))))
    with writing_text(out) if out else nullcontext(sys.stdout) as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, batch in enumerate(batches):
            failed += sum(map(bool, batch.errors))
            rows = _rows(ensemble, batch, probabilities, options)
            if number == 0:  # only now, so that a bad option writes nothing
                writer.writerow(map(text, header))
            for name, (label, sure, domain, abstained, familiar, error, *shares) in zip(
                batch.names, rows, strict=True
            ):
                cells = [text(label), _number(sure, ".6f"), text(domain), str(abstained).lower()]
                cells += [
                    _number(familiar, ".4g"),
                    text(error),
                    *(_number(s, ".6g") for s in shares),
                ]
                writer.writerow([*map(text, name), *cells])
            file.flush()
    return failed


def prediction_frame(
    ensemble: ExpertEnsemble, inputs: Any, probabilities: bool = False, **options: Any
) -> Any:
    """The rows of `write_predictions` as a DataFrame, with the index of a DataFrame that is given.

    `inputs` is a path, a list of paths, a DataFrame or an array. Labels are integers if the names
    of all classes are.
    """
    import pandas as pd

    paths = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    are_paths = paths and all(isinstance(path, str | os.PathLike) for path in paths)
    shape = input_format(ensemble.input_shape, ensemble.preprocessing)
    given = unlabelled_batches(list(map(Path, paths)) if are_paths else [inputs], shape)
    rows = [
        [*name, *row]
        for batch in given.batches
        for name, row in zip(
            batch.names, _rows(ensemble, batch, probabilities, options), strict=True
        )
    ]
    header = [*given.columns, *COLUMNS, *_probability_columns(ensemble, probabilities)]
    frame = pd.DataFrame(rows, inputs.index if is_frame(inputs) else None, header)
    if all(re.fullmatch("0|-?[1-9][0-9]{0,14}", name) for name in names_of(ensemble.records)):
        labels = pd.to_numeric(frame["label"], errors="coerce")
        frame["label"] = labels.astype("Int64" if labels.hasnans else "int64")
    return frame


def _number(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)


def _probability_columns(ensemble: ExpertEnsemble, wanted: bool) -> list[str]:
    return [f"p({name})" for name in names_of(ensemble.records)] if wanted else []


def _rows(
    ensemble: ExpertEnsemble, batch: Batch, probabilities: bool, options: dict[str, Any]
) -> list[list[Any]]:
    """The values of `COLUMNS` for each input, and then its probabilities if they are wanted."""
    classes, names = names_of(ensemble.records), ensemble.task_names
    if options.get("tasks"):
        names = list(ensemble.records.panel_of(options["tasks"]).places)
    answers: Iterator[tuple[Any, ...]] = iter(())
    width = len(classes) * probabilities
    if len(batch.tensor):
        found = ensemble.predict(batch.tensor, **options)
        columns = found.labels, found.confidence, found.tasks, found.abstained, found.familiarity
        shares = found.log_probs[:, :width].exp()
        answers = zip(*(column.tolist() for column in (*columns, shares)), strict=True)

    def row(error: str) -> list[Any]:
        if error:
            return ["", math.nan, "", True, math.nan, error, *[math.nan] * width]
        label, confidence, task, abstained, familiarity, shares = next(answers)
        return [classes[label], confidence, names[task], abstained, familiarity, "", *shares]

    return list(map(row, batch.errors))
