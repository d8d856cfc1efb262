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
_MORE_NUMBERS = (
    *("average_accuracy", "unseen_accuracy", "weighted_accuracy", "weighted_average_accuracy"),
    "left_out",
)
_COLUMNS = (
    *("stream", "method", "seed", *_NUMBERS, "needs", "split", "grid_point", "error", "key"),
    *(*_MORE_NUMBERS, "expert", "features", "order", "forgetting"),
)


def results_frame(records: list[Record]) -> pd.DataFrame:
    """One row per run. An ablation's factors and the user's own metrics are further columns."""
    rows = [
        record
        | {
            "needs": ", ".join(record.get("needs", ())),
            "split": record["config"]["split"],
            "grid_point": json.dumps(record["grid_point"]) if record["grid_point"] else "",
            "error": record.get("error"),
            "left_out": sum(record["left_out"].values()) if "left_out" in record else None,
            "order": ", ".join(record.get("tasks", ())),
        }
        for record in records
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS)
    frame = frame.astype(dict.fromkeys((*_NUMBERS, *_MORE_NUMBERS, "forgetting"), float))
    further = pd.DataFrame([r.get("factors", {}) | r.get("metrics", {}) for r in records])
    whole_numbers = {"retained_bytes": "Int64", "left_out": "Int64"}
    further = further.rename(columns={name: f"{name}_own" for name in _COLUMNS})
    return pd.concat([frame.astype(whole_numbers), further], axis=1)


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
    write_csv(results_frame(final), store.folder / "results.csv")
    tried = [record for record in records if record["is_trial"]]
    winners = {_point(record) for record in final}
    trials = results_frame(tried).assign(chosen=[_point(record) in winners for record in tried])
    for name, frame in ("tuning.csv", trials), ("pad.csv", pad_frame(final)):
        if len(frame):
            write_csv(frame, store.folder / name)


def _point(record: Record) -> str:
    return json.dumps([record["config"]["data"], record["config"]["method"]], sort_keys=True)


def write_csv(frame: pd.DataFrame, file: Path) -> None:
    """Whole or not at all, and with no text that a spreadsheet would take for a formula."""
    texts = frame.select_dtypes(exclude=["number", "bool"])
    safe = texts.map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell)
    with replacing(file) as temporary:
        frame.assign(**safe).rename(columns=spreadsheet_text).to_csv(temporary, index=False)
