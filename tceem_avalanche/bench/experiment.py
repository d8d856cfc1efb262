"""Planning an experiment's runs, choosing options on validation data, and storing results."""

import hashlib
import itertools
import json
import math
import os
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.executors import results_of
from tceem_avalanche.bench.methods import Method, parse_method
from tceem_avalanche.bench.run import WORKSPACE, Run, versions
from tceem_avalanche.devices import checked_device
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.progress import console
from tceem_avalanche.report import write_report
from tceem_avalanche.results.store import Record, Store
from tceem_avalanche.results.table import results_frame, write_tables
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.streams.catalogue import StreamSpec, stream_specs

DEFAULT_METHODS = {name: name for name in ("tceem", "naive", "ewc", "lwf", "gem", "replay")}
#: On attack-detection streams: the rows of the paper's Tables 2 and 4, and ours.
PAD_METHODS = {
    "tceem:single:task=0": "Task 1 Expert Model",
    "tceem:single:task=1": "Task 2 Expert Model",
    "naive": "Fine-Tuned",
    "joint": "Full-Retrain",
    "tceem:equal": "Equal Membership",
    "tceem:fe-lof:features.epochs=0": "Pre-trained DM",
    "tceem:fe-lof": "FE-DM",
    "tceem": "tceem",
    "tceem:oracle": "tceem:oracle",
}
MAX_GRID_POINTS = 10_000


@dataclass(frozen=True)
class _Cell:
    """One method on one stream, at one point of its grid."""

    stream: StreamSpec
    fingerprint: str
    label: str
    method: Method
    options: dict[str, Any] = field(default_factory=dict)


def run_experiment(config: str | os.PathLike[str] | None = None, **settings: Any) -> pd.DataFrame:
    """Run what is missing of an experiment, and return one row per run.

    `settings` are keys of the config file, and override it. A run that fails has its message in
    the column `error`, and does not stop the others.
    """
    return results_frame(run_records(Experiment.read(config, **settings)))


def run_records(experiment: Experiment) -> list[Record]:
    runner = _Runner(experiment)
    try:
        records = runner.run()
    finally:
        WORKSPACE.clear()
        if runner.has_begun:
            write_tables(runner.store)
    if experiment.report:
        write_report(experiment.out)
    return records


class _Runner:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.store = experiment, Store(experiment.out)
        self.token, self.versions = uuid.uuid4().hex, versions()
        self.has_begun = False

    def run(self) -> list[Record]:
        experiment = self.experiment
        if not experiment.cluster:
            checked_device(experiment.device)
        grids = self._plan()
        self.store.create()
        self.has_begun = True
        trials = [cell for grid in grids if len(grid) > 1 for cell in grid]
        tried = self._results(trials, experiment.seeds[:1], "validation", is_trial=True)
        scores = {id(c): r.get("accuracy", -1) for c, r in zip(trials, tried, strict=True)}
        best = [max(grid, key=lambda cell: scores.get(id(cell), 0)) for grid in grids]
        return self._results(best, experiment.seeds, experiment.split, is_trial=False)

    def _plan(self) -> list[list[_Cell]]:
        """Every method's grid on every stream. Whatever is wrong fails here, before training."""
        experiment = self.experiment
        own = {"domains": experiment.domains} if experiment.domains else {}
        streams = [
            spec
            for text in dict.fromkeys(experiment.streams)
            for spec in stream_specs(text, experiment.data_dir, experiment.experiences, **own)
        ]
        _require_distinct("streams", [spec.label for spec in streams])
        texts = experiment.methods or [*DEFAULT_METHODS, *PAD_METHODS, *experiment.strategies]
        for text in (*experiment.grid, *experiment.labels):
            if text not in texts:
                raise unknown_name("method in grid or labels", text, set(texts))
        points = {text: self._grid(text) for text in texts}
        grids: list[list[_Cell]] = []
        for spec in reversed(streams):  # the first is then still loaded when its runs begin
            fingerprint = WORKSPACE.load(spec, self.token)
            grids = [
                [_Cell(spec, fingerprint, label, method, point) for point, method in points[text]]
                for text, label in self._labels(points).items()
            ] + grids
        return grids

    def _labels(self, points: dict[str, list[tuple[dict[str, Any], Method]]]) -> dict[str, str]:
        """The methods for the stream just loaded, each with its label."""
        experiment, stream = self.experiment, WORKSPACE.latest
        names = {text: text for text in experiment.methods or experiment.strategies}
        if not experiment.methods:
            names = (PAD_METHODS if stream.is_pad else DEFAULT_METHODS) | names
        labels = {text: experiment.labels.get(text, name) for text, name in names.items()}
        _require_distinct("methods", list(labels.values()))
        if not any(map(stream.task_of, stream.test)):
            for text in [text for text in labels if _reads_task_labels(points[text][0][1])]:
                console.print(f"{labels.pop(text)} is left out where no test set has a task.")
        return labels

    def _grid(self, text: str) -> list[tuple[dict[str, Any], Method]]:
        experiment = self.experiment
        axes = experiment.grid.get(text, {})
        if math.prod(map(len, axes.values())) > MAX_GRID_POINTS:
            raise TceemError(f"The grid of {text} is past the limit of {MAX_GRID_POINTS:,} points.")
        points = [
            dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())
        ]
        return [
            (p, parse_method(text, experiment.training, experiment.strategies, p)) for p in points
        ]

    def _results(
        self, cells: list[_Cell], seeds: list[int], split: str, is_trial: bool
    ) -> list[Record]:
        records: dict[str, Record] = {}
        missing: dict[str, Run] = {}
        # Runs with one stream and seed follow each other, so that they can share work.
        for _, group in itertools.groupby(cells, key=lambda cell: cell.stream.label):
            for seed, cell in itertools.product(dict.fromkeys(seeds), list(group)):
                record = self._heading(cell, seed, split, is_trial)
                key = record["key"]
                stored = self.store.read(key)
                records[key] = (stored or {}) | record
                if stored is None or stored.get("error"):
                    records[key], missing[key] = record, self._run(cell, seed, split, key)
                else:
                    self.store.write(records[key])
        if len(missing) < len(records):
            console.print(
                f"{len(records) - len(missing)} of {len(records)} runs are stored already."
            )
        for done, (key, result) in enumerate(results_of(missing, self.experiment), 1):
            self.store.write_logs(key, result.pop("logs", {}))
            record = records[key] = records[key] | result
            self.store.write(record)
            console.print(f"[{done}/{len(missing)}] {_one_line(record)}")
        return list(records.values())

    def _heading(self, cell: _Cell, seed: int, split: str, is_trial: bool) -> Record:
        experiment = self.experiment
        config = {
            "method": cell.method.describe(),
            "data": cell.fingerprint,
            "split": split,
            "device": experiment.device,
            "fdr": experiment.fdr,
            "loggers": experiment.loggers,
            "versions": self.versions,
        }
        setting = _digest(config, cell.stream.label, cell.label, is_trial)
        return {
            "key": _digest(setting, seed),
            "setting": setting,
            "stream": cell.stream.label,
            "method": cell.label,
            "seed": seed,
            "is_trial": is_trial,
            "is_baseline": cell.method.baseline is not None,
            "grid_point": cell.options,
            "config": {**config, "stream": cell.stream.options},
            "requested": time.time(),
        }

    def _run(self, cell: _Cell, seed: int, split: str, key: str) -> Run:
        experiment = self.experiment
        return Run(
            stream=cell.stream,
            fingerprint=cell.fingerprint,
            method=cell.method,
            seed=seed,
            split=split,
            device=experiment.device,
            fdr=experiment.fdr,
            threads=experiment.threads,
            loggers=list(experiment.loggers),
            log_folder=self.store.log_folder(key).absolute(),
            token=self.token,
        )


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def _reads_task_labels(method: Method) -> bool:
    return "selector" in method.parts and TASK_LABELS in method.parts["selector"].create().needs


def _require_distinct(kind: str, labels: list[str]) -> None:
    if twice := {label for label in labels if labels.count(label) > 1}:
        raise TceemError(f"Two {kind} are both called {twice.pop()!r}. Rename one.")


def _one_line(record: Record) -> str:
    point = "".join(f" {key}={value}" for key, value in record["grid_point"].items())
    split = " (validation)" if record["config"]["split"] == "validation" else ""
    what = f"{record['stream']}{split}, {record['method']}{point}, seed {record['seed']}"
    if record.get("error"):
        return f"{what} failed: {record['error']}"
    return f"{what}: {100 * record['accuracy']:.2f}% in {record['seconds']:.1f} s"
