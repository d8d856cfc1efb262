"""What a run is given, and what a process keeps from one run to the next."""

import math
import platform
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from tceem_avalanche.bench.additions import Additions
from tceem_avalanche.bench.config import MAX_SEEDS
from tceem_avalanche.bench.methods import Method
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.errors import TceemError
from tceem_avalanche.evaluation.quiet import without_deprecations
from tceem_avalanche.streams.catalogue import StreamSpec
from tceem_avalanche.streams.stream import Stream

#: The bound of the features and other shared work that a process keeps in memory.
MEMORY_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Run:
    stream: StreamSpec
    fingerprint: str
    method: Method
    seed: int
    split: str
    device: str
    fdr: float
    threads: int | None
    loggers: list[str]
    #: None on a cluster, where the logs come back with the result.
    log_folder: Path | None
    #: Tells one call of the experiment from another, whose work must not be reused.
    token: str
    #: What the seed changes besides the training: "order", "split".
    vary: tuple[str, ...] = ()
    additions: Additions = field(default_factory=Additions)
    #: The bound of the features on disk.
    cache_gb: float = 0
    #: Whether the result has the last answer for each test sample.
    predictions: bool = False


def with_own_gpu(run: Run, process: int) -> Run:
    """`run` for the `process`-th process of its machine: they take the GPUs in turn."""
    if run.device != "cuda" or not (count := torch.cuda.device_count()):
        return run
    torch.cuda.set_device(process % count)
    return replace(run, device=f"cuda:{process % count}")


class _Workspace:
    """The latest stream, and the work on it that methods share."""

    latest: Stream

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.cache = Cache(MEMORY_BYTES)
        self.cache.is_sealed = True
        self._key: tuple[str, str] | None = None
        self._streams: dict[str, Stream] = {}
        self._seed: int | None = None
        self.load_seconds = 0.0
        #: When the work on this stream began, as a time stamp.
        self.began = time.time()
        vars(self).pop("latest", None)

    def load(self, spec: StreamSpec, token: str) -> str:
        """Load the stream, and return its fingerprint."""
        self.clear()
        start = time.perf_counter()
        with without_deprecations():
            self.latest = spec.load()
        self.load_seconds = time.perf_counter() - start
        self._key = token, self.latest.fingerprint
        return self._key[1]

    def stream(self, run: Run) -> Stream:
        is_loaded = self._key == (run.token, run.fingerprint)
        if not is_loaded and self.load(run.stream, run.token) != run.fingerprint:
            raise TceemError(
                f"The data of {run.stream.label} on {platform.node()} differs from what the "
                "experiment began with. Give every machine the same files, and run it again."
            )
        seed = run.seed if "split" in run.vary else None
        if seed != self._seed or not self._streams:
            options = run.stream.options | {"seed": seed}
            whole = self.latest if seed is None else replace(run.stream, options=options).load()
            self._streams, self._seed = {"test": whole}, seed
        if run.split not in self._streams:
            self._streams[run.split] = self._streams["test"].for_validation()
        stream = self._streams[run.split]
        if "order" not in run.vary:
            return stream
        return replace(stream, train={n: stream.train[n] for n in _order(stream.train, run.seed)})


def _order(tasks: Iterable[str], seed: int) -> list[str]:
    """Seed 0 has the given order, and no order comes twice before all have come once."""
    names, generator = list(tasks), random.Random(0)
    if seed > MAX_SEEDS:
        return random.Random(seed).sample(names, len(names))
    orders = dict.fromkeys([tuple(names)])
    while len(orders) <= seed % math.factorial(len(names)):
        orders[tuple(generator.sample(names, len(names)))] = None
    return list(list(orders)[-1])


WORKSPACE = _Workspace()
