"""One method on one stream with one seed. This is what a worker executes."""

import os
import platform
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from avalanche.logging import CSVLogger, TensorboardLogger
from avalanche.training import JointTraining
from threadpoolctl import ThreadpoolController

from tceem_avalanche.baselines.schedule import schedule_of
from tceem_avalanche.bench.additions import Evaluator
from tceem_avalanche.bench.backbones import features_among, named
from tceem_avalanche.bench.building import Built
from tceem_avalanche.bench.measures import summarise
from tceem_avalanche.bench.predictions import Answers
from tceem_avalanche.bench.workspace import WORKSPACE, Run
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.disk_cache import DiskCache, cache_folder
from tceem_avalanche.errors import TceemError, described
from tceem_avalanche.evaluation import retained_bytes, routing_metrics, standard_metrics
from tceem_avalanche.evaluation.quiet import SilentLogger, without_deprecations
from tceem_avalanche.experts.architectures import NoExpert
from tceem_avalanche.progress import track
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import declared_needs, nbytes
from tceem_avalanche.streams.varied import benchmark_of

# Random generators and thread counts belong to the process, so its runs must not overlap.
_ONE_AT_A_TIME = threading.Lock()


def execute(run: Run) -> dict[str, Any]:
    """The run's measurements, or its error. Only an interrupt is raised."""
    with (
        _ONE_AT_A_TIME,
        _threads(run.threads),
        without_deprecations(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        result: dict[str, Any] = {"hardware": _hardware(run.device)}
        try:
            with (
                seeded(run.seed),
                _loggers(run.loggers, run.log_folder or Path(scratch)) as loggers,
            ):
                result |= _measure(run, loggers)
        except Exception as error:
            result |= {"error": described(error), "traceback": traceback.format_exc()}
        logs = [file for file in Path(scratch).rglob("*") if file.is_file()]
        return result | {"logs": {str(f.relative_to(scratch)): f.read_bytes() for f in logs}}


def _measure(run: Run, loggers: list[Any]) -> dict[str, Any]:
    stream, cache = WORKSPACE.stream(run), WORKSPACE.cache
    # Under other hardware or versions, both the features and their cost could differ.
    context = repr((_hardware(run.device), version("pillow")))
    disk = DiskCache(cache_folder(), 1e9 * run.cache_gb, run.device, context, WORKSPACE.began)
    cache.disk = disk if run.cache_gb else None
    cache.start_run()
    start = time.perf_counter()
    recorder = routing_metrics()
    watched = standard_metrics() if run.loggers else []
    metrics, plugins = run.additions.made()
    answers = Answers()
    evaluator = Evaluator([recorder, *watched, *[answers] * run.predictions], metrics, loggers)
    if metrics or plugins:  # they must see the training, so this run takes over no other's work
        cache = Cache(cache.max_bytes, cache.disk)
    built = run.method.build(stream, run.seed, cache, device=run.device, evaluator=evaluator)
    # Before the evaluator and the clock, where Avalanche's own constructors put them.
    place = next((n for n, one in enumerate(built.strategy.plugins) if one is evaluator), 0)
    built.strategy.plugins[place:place] = [*plugins, *schedule_of(built.training)]
    matrix = []
    for _ in _learn(built, f"{run.method.name}, seed {run.seed}"):
        if len(recorder.outcomes) != len(stream.test):
            raise TceemError("The strategy must use the evaluator that it is given.")
        matrix.append([float(outcome.arrays["correct"].mean()) for outcome in recorder.outcomes])
    seconds = time.perf_counter() - start + cache.saved_seconds + WORKSPACE.load_seconds
    baseline, strategy = run.method.baseline, built.strategy
    needs = {
        *(baseline.needs if baseline else ()),
        *declared_needs([strategy.model, built.outside]),
    }
    has_experts = not isinstance(built.expert, NoExpert)
    training = built.training.model_dump(exclude={"expert"})
    training["epochs"] = [built.training.epochs_for(len(s)) for s in stream.train.values()]
    return {
        **summarise(stream, matrix, recorder.outcomes, run.fdr),
        **({} if has_experts else {"true_task_accuracy": None}),
        "expert": named(built.expert) if built.expert else "none",
        "features": features_among([strategy.model, built.outside]),
        "metrics": evaluator.own_values,
        "seconds": seconds,
        "retained_bytes": retained_bytes(strategy) + nbytes(built.outside),
        "needs": sorted(needs),
        "training": training if built.is_trained else None,
        "predictions": answers.table(stream, recorder.outcomes) if run.predictions else None,
    }


def _learn(built: Built, description: str) -> Iterator[None]:
    """Train on each experience in turn, and pause after evaluating all test sets."""
    benchmark, strategy = benchmark_of(built.stream), built.strategy
    sources = list(built.stream.train.values())
    steps = [(e, len(e.dataset)) for e in benchmark.train_stream]
    if isinstance(strategy, JointTraining):
        steps = [(benchmark.train_stream, sum(map(len, sources)) // len(sources))]
    for experiences, size in track(steps, description):
        strategy.train_epochs = built.training.epochs_for(size)
        strategy.train(experiences)
        strategy.eval(benchmark.test_stream)
        yield


@contextmanager
def _loggers(names: list[str], folder: Path) -> Iterator[list[Any]]:
    kinds = {"csv": CSVLogger, "tensorboard": TensorboardLogger}
    loggers = [kinds[name](str(folder / name)) for name in names]
    try:
        yield loggers or [SilentLogger()]
    finally:
        for logger in loggers:
            getattr(logger, "writer", logger).close()


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    # The search for libraries calls back from C, where a Ctrl-C in the main thread would be lost.
    with ThreadPoolExecutor(1) as aside:
        libraries = aside.submit(ThreadpoolController).result()
    with libraries.limit(limits=count):
        torch.set_num_threads(count or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _hardware(device: str) -> dict[str, Any]:
    has_gpu = device.startswith("cuda") and torch.cuda.is_available()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": torch.cpu.get_capabilities().get("cpu_name", platform.processor()),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if has_gpu else device,
        "versions": versions(),
    }


@cache
def versions() -> dict[str, str]:
    names = (
        "tceem-avalanche",
        "avalanche-lib",
        "torch",
        "torchvision",
        "timm",
        "scikit-learn",
        "numpy",
    )
    return {"python": platform.python_version(), **{name: version(name) for name in names}}
