"""Runs on a Dask cluster.

Dask would give a worker as many runs as it has threads, but a process does one at a time. So each
run is handed out here, to a worker that is idle, and a worker's death counts against that run only.
"""

import itertools
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tceem_avalanche.bench.run import execute, versions
from tceem_avalanche.bench.workspace import Run, with_own_gpu
from tceem_avalanche.errors import TceemError
from tceem_avalanche.progress import console

_MOST_DEATHS = 3
_POLL_SECONDS = 0.1


def on_cluster(runs: dict[str, Run], address: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each run's key and result, as soon as it ends."""
    try:
        from distributed import Client
    except ImportError:
        raise TceemError("A cluster needs Dask: install the package's cluster extra.") from None
    try:
        client = Client(address, set_as_default=False, timeout="15s")
    except (OSError, ValueError) as error:
        raise TceemError(f"No Dask scheduler answers at {address} ({error}).") from None
    with client:
        if not client.nthreads():
            console.print(f"Waiting for a worker to join {address}.")
        dispatcher = _Dispatcher(client, runs)
        while dispatcher.waiting or dispatcher.busy:
            workers = client.scheduler_info(n_workers=-1)["workers"]
            ended = list(dispatcher.collect(workers))
            dispatcher.hand_out(workers)
            yield from ended
            time.sleep(_POLL_SECONDS)


class _Dispatcher:
    def __init__(self, client: Any, runs: dict[str, Run]) -> None:
        self.client, self.runs, self.versions = client, runs, versions()
        self.waiting = deque(runs)
        #: By worker: its run's key, and the future.
        self.busy: dict[str, tuple[str, Any]] = {}
        self._deaths: Counter[str] = Counter()
        #: By worker: its host and visible GPUs, and its number among the workers with those.
        self._numbers: dict[str, tuple[Any, int]] = {}

    def hand_out(self, workers: dict[str, Any]) -> None:
        with_gpus = [name for name, worker in workers.items() if worker["resources"].get("GPU")]
        on_gpu = next(iter(self.runs.values())).device != "cpu"
        for name in with_gpus if on_gpu and with_gpus else workers:
            if self.waiting and name not in self.busy:
                run = self.runs[key := self.waiting.popleft()]
                run = replace(
                    run, log_folder=None, threads=run.threads or workers[name]["nthreads"]
                )
                arguments = run, self._number(name, workers), self.versions
                future = self.client.submit(_on_worker, *arguments, pure=False, workers=[name])
                self.busy[name] = key, future

    def collect(self, workers: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, (key, future) in list(self.busy.items()):
            if name not in workers:
                del self.busy[name]
                future.cancel()
                self._deaths[key] += 1
                if self._deaths[key] < _MOST_DEATHS:
                    self.waiting.appendleft(key)
                else:
                    reason = "often for lack of memory. Give the workers more"
                    yield key, {"error": f"{_MOST_DEATHS} workers died on this run, {reason}."}
            elif future.done() and (result := _result(future)) is not None:
                del self.busy[name]
                yield key, result

    def _number(self, name: str, workers: dict[str, Any]) -> int:
        """Its turn among the workers that see the same GPUs in the same order.

        dask-cuda and Slurm show each worker its own GPU first, so each of theirs has the number 0.
        """
        if name not in self._numbers:
            seen = self.client.run(_visible_gpus, workers=[name], on_error="ignore").get(name)
            place = workers[name]["host"], seen
            taken = {n for w, (own, n) in self._numbers.items() if own == place and w in workers}
            self._numbers[name] = place, next(n for n in itertools.count() if n not in taken)
        return self._numbers[name][1]


def _visible_gpus() -> str | None:
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def _result(future: Any) -> dict[str, Any] | None:
    """None if it does not arrive, as when its worker has just died."""
    try:
        return future.result(timeout=10)
    except TimeoutError:
        return None
    except TceemError:
        raise
    except Exception as error:
        return {"error": f"The cluster lost this run: {type(error).__name__}: {error}"}


def _on_worker(run: Run, number: int, expected: dict[str, str]) -> dict[str, Any]:
    from distributed import get_worker

    for package, found in versions().items():
        if _release(package, found) != _release(package, expected[package]):
            raise TceemError(
                f"The worker {get_worker().address} has {package} {found}, and this machine "
                f"{expected[package]}. Install the same versions, and run the command again."
            )
    return execute(with_own_gpu(run, number))


def _release(package: str, version: str) -> str:
    """Without what may differ between machines: a build such as +cpu, and Python's patch level."""
    return version.rpartition(".")[0] if package == "python" else version.partition("+")[0]
