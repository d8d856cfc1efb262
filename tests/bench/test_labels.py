"""What the results say about a run is true, and no run takes another's place."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import write_images

from tceem_avalanche import TceemError
from tceem_avalanche.bench import executors, run_experiment
from tceem_avalanche.results.accuracies import Accuracies
from tceem_avalanche.results.store import Store

QUICK = {"training": {"epochs": 2, "expert": "mlp:hidden=8"}, "methods": "naive", "report": False}


@pytest.fixture
def data(tmp_path):
    for number, name in enumerate("abc"):
        write_images(tmp_path / "data" / name, domain=number)
    return tmp_path / "data"


@pytest.fixture
def executed(monkeypatch):
    runs, execute = [], executors.execute
    monkeypatch.setattr(executors, "execute", lambda run: runs.append(run) or execute(run))
    return runs


def table(out):
    return pd.read_csv(out / "results.csv")


def test_the_accuracies_of_a_worked_example():
    # a has two test sets, b one, and c is never learned.
    matrix = np.array([[0.9, 0.7, 0.2, 0.1], [0.5, 0.7, 1.0, 0.3]])
    found = Accuracies(matrix, ["a", "b"], ["a", "a", "b", "c"], [30, 10, 60, 5]).headlines()
    assert found == pytest.approx(
        {
            "accuracy": 0.8,
            "average_accuracy": 0.8,
            "forgetting": 0.8 - 0.6,
            "unseen_accuracy": 0.3,
            "weighted_accuracy": 0.82,
            "weighted_average_accuracy": (0.85 + 0.82) / 2,
        }
    )


@given(st.integers(1, 6), st.integers(0, 99))
def test_the_average_is_over_the_lower_triangle_row_by_row(count, seed):
    matrix = np.random.default_rng(seed).random((count, count))
    names = list("abcdef"[:count])
    found = Accuracies(matrix, names, names, [1] * count).headlines()
    expected = np.mean(np.tril(matrix).sum(1) / np.arange(1, count + 1))
    assert found["average_accuracy"] == pytest.approx(expected)
    assert np.isnan(found["unseen_accuracy"])


@pytest.mark.parametrize(("domain", "unseen"), [("elsewhere", 0.6), (None, np.nan)])
def test_where_no_test_set_has_a_task_all_count(domain, unseen):
    found = Accuracies(np.array([[0.4], [0.6]]), ["a", "b"], [domain], [9]).headlines()
    figures = [found[f"{kind}accuracy"] for kind in ("", "average_", "unseen_")]
    assert figures == pytest.approx([0.6, 0.5, unseen], nan_ok=True)


def test_a_domain_that_only_tests_is_kept_apart(data, tmp_path):
    rows = [
        f"{file},{file.parent.name},{file.parts[-3]},"
        + ("test" if file.parts[-3] == "c" or file.stem < "3" else "train")
        for file in sorted(data.rglob("*.png"))
    ]
    (manifest := tmp_path / "m.csv").write_text("\n".join(["path,label,domain,split", *rows]))
    run_experiment(streams=manifest, out=tmp_path, **QUICK | {"methods": "direct"})
    (row,), (run,) = table(tmp_path).itertuples(), Store(tmp_path).current()
    first, last = run["matrix"]
    assert row.accuracy == pytest.approx(np.mean(last[:2]))
    assert row.unseen_accuracy == pytest.approx(last[2])
    assert row.average_accuracy == pytest.approx((first[0] + np.mean(last[:2])) / 2)
    assert np.isnan(row.true_task_accuracy)


def test_orders_splits_and_folders_of_one_name_all_keep_their_rows(data, tmp_path):
    for number, name in enumerate("ab"):
        write_images(tmp_path / "more/data" / name, domain=number, seed=1)
    for settings in {"domains": "a,b"}, {"domains": "b,a"}, {"split": "validation"}:
        run_experiment(streams=data, out=tmp_path / "one", **QUICK | settings)
    names = ["data (domains=a+b)", "data (domains=b+a)", "data (split=validation)"]
    assert list(table(tmp_path / "one")["stream"]) == names
    assert list(table(tmp_path / "one")["order"]) == ["a, b", "b, a", "a, b, c"]
    for folder in data, tmp_path / "more/data":
        run_experiment(streams=folder, out=tmp_path / "two", **QUICK)
    assert list(table(tmp_path / "two")["stream"]) == ["data (path=data)", "data (path=more/data)"]


def test_changed_data_takes_the_place_of_the_old_and_a_moved_folder_is_the_same(data, tmp_path):
    run_experiment(streams=data, out=tmp_path, **QUICK | {"methods": "direct"})
    moved = shutil.copytree(data, tmp_path / "new/data")
    run_experiment(streams=moved, out=tmp_path, **QUICK)
    assert list(table(tmp_path)["stream"]) == ["data"] * 2
    write_images(moved / "a", seed=5)
    run_experiment(streams=moved, out=tmp_path, **QUICK)
    assert table(tmp_path)[["stream", "method"]].values.tolist() == [["data", "naive"]]


def test_a_new_name_neither_trains_again_nor_adds_a_row(tmp_path, executed):
    settings = QUICK | {"out": tmp_path, "experiences": 2}
    run_experiment(seeds=2, **settings)
    run_experiment(labels={"naive": "Fine-tuned"}, **settings)
    assert list(table(tmp_path)["method"]) == ["Fine-tuned"] * 2
    for name in "mine", "ours":
        run_experiment(
            **settings | {"methods": name}, strategies={name: "avalanche.training:Naive"}
        )
    assert list(table(tmp_path)["method"]) == ["Fine-tuned", "Fine-tuned", "ours"]
    assert len(executed) == 3


def test_one_method_under_two_names_has_both_rows(tmp_path):
    settings = QUICK | {"methods": "replay,replay:memory=4400", "experiences": 1}
    assert len(run_experiment(out=tmp_path, **settings)) == len(table(tmp_path)) == 2


def test_seeds_vary_the_order_and_the_split(data, tmp_path):
    run_experiment(streams=data, seeds=6, vary="order", out=tmp_path / "order", **QUICK)
    orders = table(tmp_path / "order")["order"]
    assert orders[0] == "a, b, c" and orders.nunique() == 6
    settings = QUICK | {"streams": data, "out": tmp_path}
    varied = run_experiment(seeds=2, vary="split", **settings)
    alone = run_experiment(seeds=[1], **settings | {"streams": f"{data}:seed=1"})
    fixed = run_experiment(seeds=[1], **settings)
    assert varied["ece"][1] == alone["ece"][0] != fixed["ece"][0]
    with pytest.raises(TceemError, match="split of split-digits is fixed"):
        run_experiment(vary="split", out=tmp_path)


def test_an_ablation_tests_every_point_and_has_a_column_for_each_factor(tmp_path):
    ablation = {"naive": {"lr": [1e-9, 0.03], "batch": [16, 64]}}
    settings = QUICK | {"experiences": 1, "out": tmp_path}
    frame = run_experiment(ablation=ablation, **settings).set_index(["lr", "batch"])
    assert len(frame) == 4 and set(frame["split"]) == {"test"}
    alone = run_experiment(
        **settings | {"methods": "naive:lr=0.03:batch=16", "out": tmp_path / "x"}
    )
    assert frame["ece"][0.03, 16] == alone["ece"][0]
    assert list(table(tmp_path)["batch"]) == [16, 64, 16, 64]
