"""Where runs execute: in this process, in local processes, or on a Dask cluster."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.run import Run, execute
from tceem_avalanche.errors import TceemError
from tceem_avalanche.progress import console

Results = Iterator[tuple[str, dict[str, Any]]]


def results_of(runs: dict[str, Run], experiment: Experiment) -> Results:
    """Each run's key and result, as soon as it ends."""
    if not runs:
        return iter(())
    if experiment.cluster:
        return _on_cluster(runs, experiment.cluster)
    if experiment.jobs > 1:
        return _in_processes(runs, experiment.jobs)
    return ((key, execute(run)) for key, run in runs.items())


def _keyed(key: str, run: Run) -> tuple[str, dict[str, Any]]:
    return key, execute(run)


def _in_processes(runs: dict[str, Run], jobs: int) -> Results:
    share = max(1, joblib.cpu_count() // jobs)
    calls = (
        joblib.delayed(_keyed)(key, replace(run, threads=run.threads or share))
        for key, run in runs.items()
    )
    try:
        yield from joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls)
    except TerminatedWorkerError as error:
        raise TceemError(
            "A worker process was killed, often for lack of memory. Finished runs are kept: run "
            "the command again, with fewer jobs."
        ) from error


def _on_worker(run: Run) -> dict[str, Any]:
    from distributed import get_worker

    return execute(replace(run, threads=run.threads or get_worker().state.nthreads))


def _on_cluster(runs: dict[str, Run], address: str) -> Results:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise TceemError("A cluster needs Dask: install the package's cluster extra.") from None
    try:
        client = Client(address, set_as_default=False, timeout="15s")
    except (OSError, ValueError) as error:
        raise TceemError(f"No Dask scheduler answers at {address} ({error}).") from None
    with client:
        if not client.nthreads():
            console.print(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        has_gpus = any(worker["resources"].get("GPU") for worker in workers)
        futures = {}
        for order, (key, run) in enumerate(runs.items()):
            run = replace(run, log_folder=None)
            on_gpu = has_gpus and run.device != "cpu"
            resources = {"GPU": 1} if on_gpu else None
            future = client.submit(
                _on_worker, run, pure=False, priority=-order, resources=resources
            )
            futures[future] = key
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = {"error": f"The cluster lost this run: {type(error).__name__}: {error}"}
            yield futures.pop(future), result
