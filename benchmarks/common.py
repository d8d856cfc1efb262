"""What the scripts in this folder share."""

import argparse
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np
from torch import nn

from tceem_avalanche import TaskConditionedEnsemble
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.report.formats import Table, to_markdown
from tceem_avalanche.streams.catalogue import stream_specs
from tceem_avalanche.streams.stream import Stream


def parser(description: str | None, out: str = "", seeds: int = 0) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data-dir", type=Path, help="a torchvision root")
    result.add_argument("--threads", type=int, default=1, help="per run")
    if out:
        result.add_argument("--out", type=Path, default=Path("results", out))
    if seeds:
        result.add_argument("--seeds", type=int, default=seeds)
    return result


def load(name: str, data_dir: Path | None) -> Stream:
    return stream_specs(name, data_dir)[0].load()


def mlp(classes: int) -> nn.Module:
    layers = nn.Linear(1024, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(400, classes))


def learner(**options) -> TaskConditionedEnsemble:
    defaults = {"expert": "mlp", "seed": 0, "evaluator": quiet_evaluator()}
    return TaskConditionedEnsemble(**defaults | options)


def accuracies(ensemble, stream: Stream) -> list[float]:
    """In %, as the mean over the test sets: the ensemble's, and the true task's expert's."""
    shares = [
        [(model(test.inputs).argmax(1) == test.labels).numpy().mean() for model in (ensemble, own)]
        for own, test in zip(ensemble.experts, stream.test.values(), strict=True)
    ]
    return list(100 * np.mean(shares, 0))


def seconds(work, repeats: int = 1) -> float:
    """The quickest of `repeats` calls, by the clock."""
    return min(timeit.repeat(work, "import gc; gc.enable()", repeat=repeats, number=1))


def command(*words) -> float:
    """The seconds of a `tceem` command, in a process of its own."""
    line = [sys.executable, "-m", "tceem_avalanche", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(to_markdown(Table(title, header, rows)), flush=True)
