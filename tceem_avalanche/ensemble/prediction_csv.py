"""Classifying image files into a CSV, a batch at a time."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.folders import image_files
from tceem_avalanche.data.images import UNREADABLE, decode_all, why_unreadable
from tceem_avalanche.data.manifest import read_manifest
from tceem_avalanche.data.records import Record
from tceem_avalanche.data.samples import BATCH_VALUES, HELD_OUT_SHARE
from tceem_avalanche.ensemble.inputs import image_format
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import require_not_among, spreadsheet_text
from tceem_avalanche.progress import console, track

COLUMNS = ("path", "label", "confidence", "domain", "abstained", "familiarity", "error")


def write_predictions(
    ensemble: ExpertEnsemble,
    inputs: Sequence[Path],
    out: Path | None,
    protected: Sequence[Path] = (),
    **options: Any,
) -> int:
    """One row per image, to `out` or standard output. Returns how many could not be read.

    `options` are those of `ExpertEnsemble.predict`.
    """
    shape, records = image_format(ensemble), [r for path in inputs for r in _records(path)]
    ensemble.predict(torch.zeros(1, *ensemble.input_shape), **options)  # fails before `out` is lost
    _note_small_domains(ensemble, options.get("min_familiarity", 0))
    size = min(2048, max(1, BATCH_VALUES // torch.Size(ensemble.input_shape).numel()))
    batches = [records[start : start + size] for start in range(0, len(records), size)]

    def read(record: Record) -> Tensor | str:
        try:
            return shape.read(record)
        except UNREADABLE as error:
            return why_unreadable(error)

    failed = 0
    with ExitStack() as stack:
        file = sys.stdout
        if out is not None:
            require_not_among(out, [*protected, *inputs])
            out.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(
                out.open("w", encoding="utf-8", errors="replace", newline="")
            )
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for batch in batches if out is None else track(batches, "Classifying"):
            images = list(decode_all(read, batch))
            failed += sum(isinstance(image, str) for image in images)
            for row in _rows(ensemble, batch, images, options):
                writer.writerow({name: spreadsheet_text(text) for name, text in row.items()})
            file.flush()
    return failed


def _note_small_domains(ensemble: ExpertEnsemble, level: float) -> None:
    small = [task.name for task in ensemble.tasks if HELD_OUT_SHARE * task.size * level < 1]
    if level and small:
        console.print(
            f"Note: {', '.join(small)} had too few images to resolve a familiarity of {level:g}, "
            "so unfamiliar images may pass. Raise the level, or learn from more images."
        )


def _records(path: Path) -> Iterable[Record]:
    if path.is_dir():
        if not (files := list(image_files(path))):
            raise TceemError(f"There are no images in {path}. Check the path.")
        return map(Record, files)
    is_manifest = path.suffix.lower() in (".csv", ".tsv", ".txt")
    return read_manifest(path, labelled=False) if is_manifest else [Record(path)]


def _rows(
    ensemble: ExpertEnsemble,
    records: list[Record],
    images: list[Tensor | str],
    options: dict[str, Any],
) -> Iterator[dict[str, str]]:
    answers: Iterator[tuple[Any, ...]] = iter(())
    if readable := [image for image in images if isinstance(image, Tensor)]:
        found = ensemble.predict(torch.stack(readable), **options)
        columns = found.labels, found.confidence, found.tasks, found.abstained, found.familiarity
        answers = zip(*(column.tolist() for column in columns), strict=True)
    names = ensemble.task_names
    if options.get("tasks"):
        names = list(ensemble.records.panel_of(options["tasks"]).places)
    for record, image in zip(records, images, strict=True):
        if isinstance(image, str):
            yield {"path": str(record.path), "abstained": "true", "error": image}
            continue
        label, confidence, task, abstained, familiarity = next(answers)
        yield {
            "path": str(record.path),
            "label": ensemble.class_names[label] if ensemble.class_names else str(label),
            "confidence": f"{confidence:.6f}",
            "domain": names[task],
            "abstained": str(abstained).lower(),
            "familiarity": f"{familiarity:.4g}"
            if ensemble.records.routing.selector.task_local
            else "",
        }
