"""Classifying files into a CSV, a batch at a time."""

import csv
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import torch
from torch import Tensor

from tceem_avalanche.data.formats import input_format
from tceem_avalanche.data.records import IMAGE_ENDING
from tceem_avalanche.data.unlabelled import unlabelled_batches
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import printable, replacing, require_not_among, spreadsheet_text
from tceem_avalanche.progress import track

COLUMNS = ("label", "confidence", "domain", "abstained", "familiarity", "error")


def write_predictions(
    ensemble: ExpertEnsemble,
    inputs: Sequence[Path],
    out: Path | None,
    protected: Sequence[Path] = (),
    probabilities: bool = False,
    **options: Any,
) -> int:
    """One row per input, to `out` or standard output. Returns how many could not be read.

    `probabilities` adds a column for each class. `options` are those of `ExpertEnsemble.predict`.
    """
    shape = input_format(ensemble.input_shape, ensemble.preprocessing)
    given = unlabelled_batches(inputs, shape)
    if out is not None:
        require_not_among(out, [*protected, *inputs, *given.files])
        if IMAGE_ENDING.search(out.name):
            raise TceemError(f"--out is the CSV to write, but {out} names an image. Name another.")
    blank = ensemble.predict(torch.zeros(1, *shape.shape), **options)  # bad options fail at once
    classes = ensemble.class_names or list(map(str, range(blank.log_probs.shape[1])))
    extra = [printable(f"p({name})") for name in classes] if probabilities else []
    failed = 0
    with _opened(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*given.columns, *COLUMNS, *extra])
        batches = (
            given.batches if out is None else track(given.batches, "Classifying", given.batch_count)
        )
        for names, tensor, errors in batches:
            answers = _answers(ensemble, tensor, classes, probabilities, options)
            for name, error in zip(names, errors, strict=True):
                failed += bool(error)
                refusal = error and ["", "", "", "true", "", _text(error), *[""] * len(extra)]
                writer.writerow([*map(_text, name), *(refusal or next(answers))])
            file.flush()
    return failed


@contextmanager
def _opened(out: Path | None) -> Iterator[TextIO]:
    """A file keeps its old content unless the block ends well."""
    if out is None:
        yield sys.stdout
    elif out.exists() and not out.is_file():  # a pipe or a device, which must not be replaced
        with out.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with replacing(out) as path, path.open("w", encoding="utf-8", newline="") as file:
            yield file


def _text(text: str) -> str:
    return spreadsheet_text(printable(text))


def _answers(
    ensemble: ExpertEnsemble,
    inputs: Tensor,
    classes: list[str],
    probabilities: bool,
    options: dict[str, Any],
) -> Iterator[list[str]]:
    """The cells of `COLUMNS` for each input, and then its probabilities if they are wanted."""
    found = ensemble.predict(inputs, **options)
    names = ensemble.task_names
    if options.get("tasks"):
        names = list(ensemble.records.panel_of(options["tasks"]).places)
    names, classes = list(map(_text, names)), list(map(_text, classes))
    shares = found.log_probs[:, : len(classes) * probabilities].exp()
    columns = found.labels, found.confidence, found.tasks, found.abstained, found.familiarity
    rows = zip(*(column.tolist() for column in (*columns, shares)), strict=True)
    for label, confidence, task, abstained, familiarity, row in rows:
        yield [
            classes[label],
            f"{confidence:.6f}",
            names[task],
            str(abstained).lower(),
            "" if math.isnan(familiarity) else f"{familiarity:.4g}",
            "",
            *(f"{share:.6g}" for share in row),
        ]
