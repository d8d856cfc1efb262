"""A researcher's selector or strategy in a plain script or module."""

import array
import pickle
import runpy
from collections import deque
from dataclasses import dataclass
from functools import partial
from queue import Queue
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from avalanche.training import Naive
from PIL import Image
from toys import write_images

from tceem_avalanche import InDomainModel, TceemError
from tceem_avalanche.bench import executors, run_experiment
from tceem_avalanche.bench.run import execute
from tceem_avalanche.evaluation import retained_bytes
from tceem_avalanche.report.leaderboard import leaderboard
from tceem_avalanche.report.tables import by_stream
from tceem_avalanche.results.store import Store
from tceem_avalanche.selectors.ncm import NearestClassMean

QUICK = {"experiences": 2, "training": {"epochs": 1, "expert": "mlp:hidden=8"}, "report": False}
SCRIPT = """
import torch
from avalanche.training import Naive
from tceem_avalanche import InDomainModel, TceemError
from tceem_avalanche.bench import run_experiment

LOG = open("log.txt", "w")

class Mine(Naive):
    def __init__(self, *, gain: float = 1.0, **common):
        super().__init__(**common)
        self.gain = gain * torch.backends.cudnn.enabled

    def criterion(self):
        return self.gain * super().criterion()

class Near(InDomainModel):
    def fit(self, samples):
        self.mean = samples.features.mean(0)

    def score(self, samples):
        return -(samples.features - self.mean).norm(dim=1)

def logging(**common):
    print("built", file=LOG)
    return Naive(**common)

own = {"strategies": {"mine": Mine, "logging": logging}, "selectors": {"near": Near}} | QUICK
first = run_experiment(methods="logging", **own)
second = run_experiment(methods="mine:gain=2,tceem:near", jobs=2, **own)
assert first["error"].isna().all() and second["error"].isna().all(), list(second["error"])
try:
    run_experiment(methods="logging", seeds=2, jobs=2, **own)
except TceemError as error:
    print(error)
"""


class Scaled(InDomainModel):
    def __init__(self, sign: int = 1):
        self.sign = sign

    def fit(self, samples):
        self.mean = samples.features.mean(0)

    def score(self, samples):
        return -self.sign * (samples.features - self.mean).norm(dim=1)


def test_a_script_runs_its_own_classes_and_can_send_them_to_workers(tmp_path, monkeypatch, capsys):
    def after_a_pickle(runs, jobs):
        return ((key, execute(pickle.loads(cloudpickle.dumps(run)))) for key, run in runs.items())

    monkeypatch.setattr(executors, "_in_processes", after_a_pickle)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idea.py").write_text(SCRIPT.replace("QUICK", repr(QUICK)))
    runpy.run_path("idea.py", run_name="__main__")["LOG"].close()
    assert "cannot be sent to other processes" in capsys.readouterr().out


def test_an_own_selector_gets_its_options_and_equals_its_registered_twin(tmp_path):
    selectors = {"scaled": Scaled, "twin": f"{NearestClassMean.__module__}:NearestClassMean"}
    methods = [f"tceem:{name}" for name in ("scaled", "scaled:sign=-1", "twin", "ncm")]
    frame = run_experiment(methods=methods, selectors=selectors, out=tmp_path, **QUICK)
    assert frame["routing_error"][0] < 0.5 < frame["routing_error"][1]
    assert frame["ece"][2] == frame["ece"][3]


@pytest.mark.parametrize(
    ("methods", "selector", "message"),
    [
        ("mine", Scaled, "Write the method as tceem:mine"),
        ("sign=1", Scaled, "Unknown method"),
        ("tceem:mine:sing=1", Scaled, "Did you mean 'sign'"),
        ("tceem:mine:sign=up", Scaled, "valid integer"),
        ("tceem:mine", Scaled(), "give the class"),
        ("tceem:mine", "nowhere:Near", "Cannot import 'nowhere:Near' for the selector"),
        ("tceem:mine", "collections:Counter", "must subclass InDomainModel"),
    ],
)
def test_slips_with_an_own_selector_name_their_cure(methods, selector, message, tmp_path):
    with pytest.raises(TceemError, match=message):
        run_experiment(methods=methods, selectors={"mine": selector}, out=tmp_path)


def test_the_commands_find_a_selector_by_its_module(tmp_path, cli):
    named = f"{NearestClassMean.__module__}:NearestClassMean"
    assert cli("check-selector", named).output == cli("check-selector", "ncm").output
    (config := tmp_path / "c.toml").write_text(f'[selectors]\nnear = "{named}"')
    quick = "--experiences", 1, "--epochs", 1, "--no-report", "--out", tmp_path
    assert "tceem:near" in cli("bench", config, "--methods", "tceem:near", *quick).output


def test_an_own_strategy_is_not_the_best_baseline(tmp_path):
    methods, own = "mine:epochs=9,naive:lr=1e-6", {"mine": Naive}
    run_experiment(methods=methods, strategies=own, seeds=2, out=tmp_path, **QUICK)
    ((stream, runs),) = by_stream(Store(tmp_path).current()).items()
    table = leaderboard(stream, runs)
    assert table.rows[0][0] == "mine:epochs=9" and "baseline, naive:lr=1e-6." in table.notes[1]


@dataclass(slots=True)
class Slotted:
    held: object


def queued(value):
    (queue := Queue()).put(value)
    return queue


@pytest.mark.parametrize(
    "held",
    [
        deque([torch.zeros(600), torch.zeros(400)]),
        Slotted(np.zeros(500)),
        {frozenset([bytes(3000)]): bytearray(1000)},
        queued(array.array("f", [0] * 1000)),
        partial(print, torch.zeros(1000)),
        np.array([torch.zeros(1000), None], object),
        torch.ones(1000).tolist(),
        Image.new("RGBA", (100, 10)),
        torch.ones(200, 1).to_sparse(),
    ],
    ids=lambda held: type(held).__name__,
)
def test_retained_bytes_count_what_any_container_holds(held):
    assert retained_bytes(SimpleNamespace(model=None, buffer=held, again=held)) == 4000


def test_predictions_are_stored_when_asked_for_and_give_the_accuracy(tmp_path):
    for number, name in enumerate("ab"):
        write_images(tmp_path / "data" / name, ("=cat", "dog"), domain=number, side=72)
    settings = QUICK | {"streams": tmp_path / "data", "methods": "naive", "out": tmp_path}
    run_experiment(**settings)
    assert not (tmp_path / "predictions").exists()
    run = run_experiment(predictions=True, **settings).iloc[0]
    table = pd.read_csv(tmp_path / "predictions" / f"{run['key']}.csv")
    correct = (table["label"] == table["prediction"]).groupby(table["test_set"]).mean()
    assert correct.mean() == pytest.approx(run["accuracy"]) and len(table) == 8
    assert set(table["label"]) == {"'=cat", "dog"}
    folders = "/" + table["test_set"] + "/" + table["label"].str.lstrip("'") + "/"
    assert all(map(str.__contains__, table["file"], folders, strict=True))
