"""Runs as a table."""

import json
from pathlib import Path

import pandas as pd

from tceem_avalanche.files import replacing, spreadsheet_text
from tceem_avalanche.results.store import Record, Store

_NUMBERS = (
    *("accuracy", "bwt", "routing_error", "seconds", "retained_bytes", "forward_transfer"),
    *("true_task_accuracy", "ece", "aurc"),
)
_COLUMNS = ("stream", "method", "seed", *_NUMBERS, "needs", "split", "grid_point", "error", "key")


def results_frame(records: list[Record]) -> pd.DataFrame:
    """One row per run."""
    rows = [
        record
        | {
            "needs": ", ".join(record.get("needs", ())),
            "split": record["config"]["split"],
            "grid_point": json.dumps(record["grid_point"]) if record["grid_point"] else "",
            "error": record.get("error"),
        }
        for record in records
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_NUMBERS, float))
    return frame.astype({"retained_bytes": "Int64"})


def pad_frame(records: list[Record]) -> pd.DataFrame:
    """One row per run and test set of the attack-detection streams."""
    return pd.DataFrame(
        {name: record[name] for name in ("stream", "method", "seed")}
        | {"test_set": test_set}
        | {name: value for name, value in rates.items() if name not in ("roc", "apcer_by_type")}
        for record in records
        for test_set, rates in zip(record.get("test_sets", ()), record.get("pad", ()), strict=False)
    )


def write_tables(store: Store) -> None:
    """results.csv, and tuning.csv and pad.csv where there is something to put in them."""
    records = store.current()
    final = [record for record in records if not record["is_trial"]]
    _write_csv(results_frame(final), store.folder / "results.csv")
    trials = results_frame([record for record in records if record["is_trial"]])
    for name, frame in ("tuning.csv", trials), ("pad.csv", pad_frame(final)):
        if len(frame):
            _write_csv(frame, store.folder / name)


def _write_csv(frame: pd.DataFrame, file: Path) -> None:
    texts = frame.select_dtypes(exclude=["number", "bool"])
    safe = texts.map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell)
    with replacing(file) as temporary:
        frame.assign(**safe).to_csv(temporary, index=False)
