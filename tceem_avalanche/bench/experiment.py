"""Running what is missing of an experiment, with options chosen on validation data."""

import hashlib
import itertools
import json
import os
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from tceem_avalanche.bench.additions import Additions
from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.executors import results_of
from tceem_avalanche.bench.plan import Cell, plan
from tceem_avalanche.bench.run import versions
from tceem_avalanche.bench.workspace import WORKSPACE, Run
from tceem_avalanche.devices import checked_device
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import printable
from tceem_avalanche.progress import console
from tceem_avalanche.report import write_report
from tceem_avalanche.results.accuracies import headline
from tceem_avalanche.results.latest import as_text
from tceem_avalanche.results.outputs import REPORT, TABLES, require_folder_writable
from tceem_avalanche.results.store import Record, Store
from tceem_avalanche.results.table import results_frame, write_csv, write_tables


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
        write_report(experiment.out, force=experiment.force)
    return as_text(records)


class _Runner:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.store = experiment, Store(experiment.out)
        self.token, self.versions = uuid.uuid4().hex, versions()
        self.additions = Additions.checked(experiment.metrics, experiment.plugins)
        self.has_begun = False

    def run(self) -> list[Record]:
        experiment = self.experiment
        if not experiment.cluster:
            checked_device(experiment.device)
        elif experiment.jobs > 1:
            raise TceemError("On a cluster, its workers take the runs. Leave out --jobs.")
        grids = plan(experiment, self.token)
        options = [value for grid in grids for value in grid[0].stream.options.values()]
        inputs = [value for value in options if isinstance(value, Path)]
        files = TABLES | REPORT if experiment.report else TABLES
        require_folder_writable(experiment.out, files, inputs, experiment.force)
        self.store.create()
        self.has_begun = True
        trials = [cell for grid in grids if len(grid) > 1 for cell in grid]
        tried = self._results(trials, experiment.seeds[:1], "validation", is_trial=True)
        scores = {id(c): r.get(headline(r), -1) for c, r in zip(trials, tried, strict=True)}
        best = [max(grid, key=lambda cell: scores.get(id(cell), 0)) for grid in grids]
        return self._results(best, experiment.seeds, experiment.split, is_trial=False)

    def _results(
        self, cells: list[Cell], seeds: list[int], split: str, is_trial: bool
    ) -> list[Record]:
        records: dict[str, Record] = {}
        missing: dict[str, Run] = {}
        # Runs with one stream and seed follow each other, so that they can share work.
        for _, group in itertools.groupby(cells, key=lambda cell: cell.stream.label):
            headings = self._headings(list(group), split, is_trial)
            for seed, (cell, heading) in itertools.product(dict.fromkeys(seeds), headings):
                key = _digest(heading["setting"], seed)
                record = {"key": key, **heading, "seed": seed, "requested": time.time()}
                stored = self.store.read(key)
                records[key] = (stored or {}) | record
                keeps = self.experiment.predictions and not is_trial
                lacks = keeps and not self.store.predictions_file(key).exists()
                if stored is None or stored.get("error") or lacks:
                    records[key], missing[key] = record, self._run(cell, seed, split, key, keeps)
                else:
                    self.store.write(records[key])
        if len(missing) < len(records):
            console.print(
                f"{len(records) - len(missing)} of {len(records)} runs are stored already."
            )
        for done, (key, result) in enumerate(results_of(missing, self.experiment), 1):
            self.store.write_logs(key, result.pop("logs", {}))
            if (predictions := result.pop("predictions", None)) is not None:
                write_csv(predictions, self.store.predictions_file(key))
            record = records[key] = records[key] | result
            self.store.write(record)
            console.print(f"[{done}/{len(missing)}] {printable(_one_line(record))}")
        return list(records.values())

    def _headings(self, cells: list[Cell], split: str, is_trial: bool) -> list[tuple[Cell, Record]]:
        experiment, headings = self.experiment, []
        twins: Counter[str] = Counter()
        for cell in cells:
            config = {
                "method": cell.method.describe(),
                "data": cell.fingerprint,
                "split": split,
                "vary": sorted(set(experiment.vary)),
                "device": experiment.device,
                "fdr": experiment.fdr,
                "loggers": experiment.loggers,
                "versions": self.versions,
                **self.additions.describe(),
            }
            # A method's label is no part of its setting. One that is listed twice has two rows.
            twins[setting := _digest(config, cell.stream.label, is_trial)] += 1
            stream = {"experiences": cell.stream.experiences, **cell.stream.options}
            heading = {
                "setting": _digest(setting, twins[setting]),
                "stream": cell.stream.label,
                "method": cell.label,
                "is_trial": is_trial,
                "is_baseline": cell.method.is_rival,
                "weigh": experiment.weigh,
                "grid_point": cell.grid_point,
                "factors": cell.factors,
                "config": {**config, "stream": stream},
            }
            headings.append((cell, heading))
        return headings

    def _run(self, cell: Cell, seed: int, split: str, key: str, predictions: bool) -> Run:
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
            vary=tuple(experiment.vary),
            additions=self.additions,
            cache_gb=experiment.cache_gb,
            predictions=predictions,
        )


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def _one_line(record: Record) -> str:
    point = "".join(f" {key}={value}" for key, value in record["grid_point"].items())
    split = " (validation)" if record["config"]["split"] == "validation" else ""
    what = f"{record['stream']}{split}, {record['method']}{point}, seed {record['seed']}"
    if record.get("error"):
        return f"{what} failed: {record['error']}"
    return f"{what}: {100 * record[headline(record)]:.2f}% in {record['seconds']:.1f} s"
