import importlib
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from distributed import LocalCluster
from torch import nn
from toys import tceem_command

from tceem_avalanche import TceemError
from tceem_avalanche.bench import executors, run_experiment
from tceem_avalanche.results.store import Store
from tceem_avalanche.selectors.lof import LocalOutlierFactor
from tceem_avalanche.strategy import TaskConditionedEnsemble

CONFIG = """
methods = ["tceem:features=oriented", "tceem:lof:features=pixels", "replay:memory=50"]
seeds = 2
experiences = 3
threads = 1
report = false
training = { epochs = 3, expert = "mlp:hidden=16" }
"""
QUICK = {"experiences": 3, "training": {"epochs": 2, "expert": "mlp:hidden=16"}, "report": False}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (file := tmp_path_factory.mktemp("config") / "experiment.toml").write_text(CONFIG)
    return file


@pytest.fixture(scope="module")
def unbroken(config):
    return run_experiment(config, out=config.parent / "unbroken")


def assert_same(found, expected, exactly=True):
    columns = ["method", "seed", "accuracy", "bwt", "ece", "retained_bytes"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], check_exact=exactly)


def stored(out):
    return {file: json.loads(file.read_text())["seconds"] for file in out.glob("runs/*.json")}


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_figures_follow_their_definitions(config, unbroken):
    for record in Store(config.parent / "unbroken").current():
        matrix = np.array(record["matrix"])
        assert record["accuracy"] == pytest.approx(matrix[2].mean())
        assert record["bwt"] == pytest.approx(
            (matrix[2, 0] - matrix[0, 0] + matrix[2, 1] - matrix[1, 1]) / 2
        )
        assert (
            record["hardware"]["versions"]["avalanche-lib"] and record["config"]["method"]["expert"]
        )
    assert len(pd.read_csv(config.parent / "unbroken/results.csv")) == len(unbroken) == 6


def test_experts_train_once_and_each_method_gets_what_it_would_alone(
    config, unbroken, tmp_path, monkeypatch
):
    alone = run_experiment(config, methods="tceem:lof:features=pixels", out=tmp_path / "alone")
    assert_same(alone, unbroken[1::3].reset_index())
    calls, train = [], TaskConditionedEnsemble._train_expert
    monkeypatch.setattr(
        TaskConditionedEnsemble, "_train_expert", lambda *a, **k: calls.append(1) or train(*a, **k)
    )
    run_experiment(methods="tceem,tceem:ncm,tceem:msp,tceem:fusion=hard", out=tmp_path, **QUICK)
    assert len(calls) == 3


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_experiment_goes_on_where_it_was(stop, config, unbroken, tmp_path):
    command = tceem_command("bench", config, "--out", tmp_path, "--seeds", 50)
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: len(stored(tmp_path)) >= 2)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    finished = stored(tmp_path)
    assert_same(run_experiment(config, out=tmp_path), unbroken)
    assert finished.items() <= stored(tmp_path).items()


def test_two_jobs_give_the_same(config, unbroken, tmp_path):
    assert_same(run_experiment(config, out=tmp_path, jobs=2), unbroken)


def test_a_cluster_that_loses_a_worker_gives_the_same(config, unbroken, tmp_path, monkeypatch):
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        victims, write = [cluster.workers[0].pid], Store.write
        cluster.workers[0].close_gracefully()  # so that no new process takes its place

        def write_then_kill(self, record):
            write(self, record)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(Store, "write", write_then_kill)
        assert_same(
            run_experiment(config, out=tmp_path, cluster=cluster.scheduler_address), unbroken
        )
    assert not victims


def test_only_what_is_missing_or_changed_runs(tmp_path, monkeypatch):
    runs, execute = [], executors.execute
    monkeypatch.setattr(executors, "execute", lambda run: runs.append(run.seed) or execute(run))
    settings = {**QUICK, "methods": "naive", "out": tmp_path}
    for change in {}, {}, {"seeds": 2}, {"experiences": 2}, {"training": {"epochs": 1}}, {}:
        run_experiment(**settings | change)
    assert runs == [0, 1, 0, 0]
    shown = pd.read_csv(tmp_path / "results.csv")["stream"].value_counts().to_dict()
    assert shown == {"split-digits (experiences=3)": 2, "split-digits (experiences=2)": 1}


def test_a_grid_is_chosen_on_training_data_alone(tmp_path):
    frame = run_experiment(
        methods="naive", grid={"naive": {"lr": [1e-9, 0.03]}}, seeds=2, out=tmp_path, **QUICK
    )
    trials = pd.read_csv(tmp_path / "tuning.csv")
    assert list(trials["split"]) == ["validation"] * 2
    assert list(frame["grid_point"]) == [trials["grid_point"][trials["accuracy"].idxmax()]] * 2
    assert list(frame["split"]) == ["test"] * 2
    assert list(trials["chosen"]) == [False, True]


def test_the_validation_stream_divides_the_training_data():
    from tceem_avalanche.streams.standard import split_digits

    stream = split_digits()
    parts = stream.for_validation()
    rows = [
        sorted(map(str, np.concatenate([p["2-3"].inputs for p in side]).tolist()))
        for side in ([parts.train, parts.test], [stream.train])
    ]
    assert rows[0] == rows[1]


def test_own_strategies_join_from_python_and_by_import_path(tmp_path):
    strategies = {"mine": lambda **common: Naive(**common), "theirs": "avalanche.training:Naive"}
    frame = run_experiment(
        methods="naive,mine,theirs", strategies=strategies, out=tmp_path, **QUICK
    )
    assert frame["accuracy"].notna().all() and frame["ece"].nunique() == 1


def test_controls_and_loggers(tmp_path):
    methods = "direct,slda:features=oriented,joint,tceem:members=2"
    frame = run_experiment(methods=methods, loggers=["csv", "tensorboard"], out=tmp_path, **QUICK)
    assert frame["error"].isna().all() and frame["accuracy"][0] > 0.95
    logs = tmp_path / "logs" / frame["key"][3]
    assert len(pd.read_csv(logs / "csv/eval_results.csv")) == 9
    assert list(logs.glob("tensorboard/events*"))


def test_a_failing_method_does_not_stop_the_others(cli, tmp_path):
    done = cli("bench", "--methods", "direct:lof,naive", "--epochs", 1, "--out", tmp_path)
    assert done.exit_code == 1 and "Traceback" not in done.stderr
    assert "needs a selector with class_scores" in done.stderr and "naive" in done.stdout
    assert pd.read_csv(tmp_path / "results.csv")["accuracy"].notna().tolist() == [False, True]
    assert "Failed runs" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"seeds": 0}, "from 1 to 1000"),
        ({"training": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"methods": "naive,repaly"}, "Did you mean 'replay'"),
        ({"methods": "replay:memry=5"}, "Did you mean 'memory'"),
        ({"methods": "tceem:lof:neighbours=5"}, "Did you mean 'neighbors'"),
        ({"methods": "tceem:lof:neighbors=many"}, "valid integer"),
        ({"methods": "ewc", "grid": {"ewc": {"strength": [1, -1]}}}, "greater than or equal to 0"),
        ({"methods": "ewc", "grid": {"ecw": {"strength": [1]}}}, "Did you mean 'ewc'"),
        ({"streams": "split-minst"}, "Did you mean 'split-mnist'"),
        ({"experiences": 9}, "has 5 experiences"),
        ({"device": "gpu"}, "Cannot use the device"),
    ],
)
def test_mistakes_are_refused_before_any_run(settings, message, tmp_path):
    with pytest.raises(TceemError, match=message):
        run_experiment(out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_an_own_model_serves_every_method_as_its_registered_twin_does(tmp_path):
    def twin(classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, classes))

    common = {"methods": "tceem,direct,replay:memory=50", "experiences": 2, "report": False}
    frames = [
        run_experiment(training={"epochs": 2, "expert": expert}, out=tmp_path, **common)
        for expert in (twin, "mlp:hidden=16:layers=1")
    ]
    assert frames[0]["accuracy"].notna().all()
    assert_same(*(frame[1:] for frame in frames), exactly=False)  # its products round otherwise
    # The built-in perceptron centres its inputs while it trains as our expert.
    assert frames[0]["accuracy"][0] == pytest.approx(frames[1]["accuracy"][0], abs=0.01)


def test_editing_a_helper_module_runs_the_method_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_model.py").write_text(
        "from torch import nn\nfrom my_helper import width\n"
        "def make(n):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, width()), nn.Linear(width(), n))"
    )
    sizes = []
    for width in 2, 2, 30:
        (tmp_path / "my_helper.py").write_text(f"def width(): return {width}")
        importlib.invalidate_caches()
        settings = QUICK | {"training": {"epochs": 1, "expert": "my_model:make"}}
        frame = run_experiment(methods="naive", out=tmp_path / "out", **settings)
        sizes.append(frame["retained_bytes"].item())
        del sys.modules["my_model"], sys.modules["my_helper"]
    assert sizes[0] == sizes[1] < sizes[2] and len(stored(tmp_path / "out")) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "lof"}, "Write the method as tceem:lof"),
        ({"training": {"expert": "nowhere:make"}}, "Cannot import 'nowhere:make' for the expert"),
        ({"streams": [3]}, "must be an Avalanche benchmark"),
    ],
)
def test_natural_slips_name_their_cure(settings, message, tmp_path):
    with pytest.raises(TceemError, match=message):
        run_experiment(out=tmp_path, **settings)


def test_a_model_class_defined_in_a_script_has_one_digest_in_every_process():
    script = (
        "from tceem_avalanche.bench.own_code import code_digests\n"
        "class Net:\n    def width(self): return 3\n"
        "print(code_digests([lambda n: Net()]))"
    )
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in "ab"]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second != b""


def test_a_selector_scores_each_test_input_once_and_answers_as_without_that(tmp_path, monkeypatch):
    rows, score = [], LocalOutlierFactor.score
    monkeypatch.setattr(
        LocalOutlierFactor, "score", lambda self, s: rows.append(len(s)) or score(self, s)
    )
    figures, counts = [], []
    for plugins in [], [SupervisedPlugin]:  # a user's plugin could refit a selector in place
        out = tmp_path / str(len(plugins))
        frame = run_experiment(methods="tceem:lof", plugins=plugins, out=out, **QUICK)
        figures.append(frame[["accuracy", "average_accuracy", "routing_error", "ece"]].values)
        counts.append(sum(rows) - sum(counts))
    np.testing.assert_allclose(*figures, atol=1e-6)
    tested = sum(Store(out).current()[0]["test_sizes"])
    assert counts[1] - counts[0] == (1 + 2 + 3 - 3) * tested


def test_a_selector_gets_neither_test_labels_nor_empty_cells(tmp_path, monkeypatch):
    score = LocalOutlierFactor.score

    def watched(self, samples):
        assert samples.features.isfinite().all()
        with pytest.raises(TceemError, match="no labels"):
            _ = samples.labels
        return score(self, samples)

    monkeypatch.setattr(LocalOutlierFactor, "score", watched)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 3)), columns=list("abc"))
    table = table.assign(label=table["a"] > 0, split=["train"] * 100 + ["test"] * 600, domain="d")
    table.to_csv(tmp_path / "whole.csv", index=False)
    table.loc[699, "b"] = np.nan
    table.to_csv(tmp_path / "gap.csv", index=False)
    streams = [tmp_path / "whole.csv", tmp_path / "gap.csv"]
    frame = run_experiment(streams=streams, methods="tceem:lof", out=tmp_path, report=False)
    assert frame["error"].isna().all(), list(frame["error"])
