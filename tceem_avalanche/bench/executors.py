"""Where runs execute: in this process, in local processes, or on a Dask cluster."""

from collections.abc import Iterator
from dataclasses import replace
from multiprocessing import current_process
from typing import Any

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from tceem_avalanche.bench.cluster import on_cluster
from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.own_code import require_portable
from tceem_avalanche.bench.run import execute
from tceem_avalanche.bench.workspace import Run, with_own_gpu
from tceem_avalanche.errors import TceemError

Results = Iterator[tuple[str, dict[str, Any]]]


def results_of(runs: dict[str, Run], experiment: Experiment) -> Results:
    """Each run's key and result, as soon as it ends."""
    if not runs:
        return iter(())
    if experiment.cluster or experiment.jobs > 1:
        require_portable([(run.method, run.additions) for run in runs.values()])
    if experiment.cluster:
        return on_cluster(runs, experiment.cluster)
    if experiment.jobs > 1:
        return _in_processes(runs, experiment.jobs)
    return ((key, execute(run)) for key, run in runs.items())


def _in_pool(key: str, run: Run) -> tuple[str, dict[str, Any]]:
    # The pool numbers its processes in turn, in their names.
    number = int("".join(filter(str.isdigit, current_process().name)) or 0)
    return key, execute(with_own_gpu(run, number))


def _in_processes(runs: dict[str, Run], jobs: int) -> Results:
    share = max(1, joblib.cpu_count() // jobs)
    calls = (
        joblib.delayed(_in_pool)(key, replace(run, threads=run.threads or share))
        for key, run in runs.items()
    )
    try:
        yield from joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls)
    except TerminatedWorkerError as error:
        raise TceemError(
            "A worker process was killed, often for lack of memory. Finished runs are kept: run "
            "the command again, with fewer jobs."
        ) from error
