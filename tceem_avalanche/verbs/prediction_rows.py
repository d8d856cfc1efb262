"""A row of answers for each input, as a CSV file or a DataFrame."""

import csv
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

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
from tceem_avalanche.formats.label_types import in_given_type
from tceem_avalanche.formats.unlabelled import Batch, Unlabelled, unlabelled_batches
from tceem_avalanche.progress import track
from tceem_avalanche.verbs.files import Data

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("label", "confidence", "domain", "abstained", "familiarity", "error")


class PredictOptions(TypedDict, total=False):
    """The arguments of `ExpertEnsemble.predict` that hold for each batch alike."""

    min_confidence: float
    min_margin: float
    min_familiarity: float
    tasks: Sequence[str] | None


def write_predictions(
    ensemble: ExpertEnsemble,
    inputs: Sequence[Path],
    out: Path | None,
    probabilities: bool = False,
    force: bool = False,
    **options: Unpack[PredictOptions],
) -> int:
    """One row per input, to `out` or standard output. Returns how many could not be read.

    `probabilities` adds a column for each class. `force` lets `out` replace a file of another kind.
    """
    given = batches_of(ensemble, inputs)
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
    ensemble: ExpertEnsemble,
    inputs: Data,
    probabilities: bool = False,
    **options: Unpack[PredictOptions],
) -> pd.DataFrame:
    """The rows of `write_predictions` as a DataFrame, with the index of a DataFrame that is given.

    Labels have the type in which they were given.
    """
    import pandas as pd

    given = batches_of(ensemble, inputs)
    rows = [
        [*name, *row]
        for batch in given.batches
        for name, row in zip(
            batch.names, _rows(ensemble, batch, probabilities, options), strict=True
        )
    ]
    header = [*given.columns, *COLUMNS, *_probability_columns(ensemble, probabilities)]
    frame = pd.DataFrame(rows, inputs.index if isinstance(inputs, pd.DataFrame) else None, header)
    hidden = ensemble.preprocessing.get("label_type", "")
    frame["label"] = in_given_type(frame["label"], names_of(ensemble.records), hidden)
    return frame


def batches_of(ensemble: ExpertEnsemble, inputs: Data) -> Unlabelled:
    """`inputs`, to be read a batch at a time as `ensemble` takes them."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    shape = input_format(ensemble.input_shape, ensemble.preprocessing)
    return unlabelled_batches(paths if paths and len(paths) == len(items) else [inputs], shape)


def _number(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)


def _probability_columns(ensemble: ExpertEnsemble, wanted: bool) -> list[str]:
    return [f"p({name})" for name in names_of(ensemble.records)] if wanted else []


def _rows(
    ensemble: ExpertEnsemble, batch: Batch, probabilities: bool, options: PredictOptions
) -> list[list[Any]]:
    """The values of `COLUMNS` for each input, and then its probabilities if they are wanted."""
    classes, names = names_of(ensemble.records), ensemble.task_names
    if options.get("tasks"):
        names = ensemble.records.names_among(options["tasks"])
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
