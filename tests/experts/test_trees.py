"""The expert `trees`, against scikit-learn, and table models built on it."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from toys import blobs, trained

from tceem_avalanche import ExpertEnsemble, Samples, TceemError, combine, export_onnx, learn
from tceem_avalanche.experts import boosting
from tceem_avalanche.experts.forest import Forest
from tceem_avalanche.formats.tables.table_format import TableFormat


def rough(rows, seed, site=0):
    """The class depends on a heavy-tailed number, a category and whether a cell is empty."""
    random = np.random.default_rng([seed, site])
    table = pd.DataFrame(np.exp(3 * random.normal(size=(rows, 3)))).add_prefix("x")
    table["part"] = random.choice(list("abcdefgh"), rows)
    table["site"] = site + 0.5
    table.loc[random.random(rows) < 0.3, "x1"] = np.nan
    is_odd = (table.x0 > 1) ^ table.part.isin(list("adg")) ^ bool(site % 2)
    return table.assign(label=np.where(table.x1.isna(), "empty", np.where(is_odd, "odd", "even")))


def learned(*tables, names="abc", **options):
    model = ExpertEnsemble()
    for name, table in zip(names, tables, strict=False):
        learn(model, table, domain=name, **options)
    return model


def accuracy(model, table):
    return np.mean(np.array(model.class_names)[model.predict(table).labels] == table.label)


SITES = rough(600, 0), rough(600, 0, site=1)
TEST = pd.concat([rough(200, 1), rough(200, 1, site=1)], ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return learned(*SITES)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_arrays_answer_as_scikit_learn_does(classes, monkeypatch):
    torch.manual_seed(classes)
    rows = (
        torch.randn(900, 4).mul(4).round().div(3).masked_fill(torch.rand(900, 4) < 0.2, torch.nan)
    )
    rows[:, 2], fitted, copy = torch.nan, [], boosting._copy_trees
    labels = (rows.nan_to_num(2).sum(1) + torch.randn(900)).abs().long() % classes
    monkeypatch.setattr(
        boosting, "_copy_trees", lambda m, *rest: fitted.append(m) or copy(m, *rest)
    )
    forest = boosting.grown(Samples(rows[:600], labels[:600], weights=torch.rand(600)), max_iter=15)
    assert isinstance(fitted[0], HistGradientBoostingClassifier)
    expected = fitted[0].predict_proba(rows[:, [0, 1, 3]].numpy())
    np.testing.assert_allclose(forest(rows).softmax(1), expected, atol=1e-5)
    nodes = np.concatenate([tree.nodes for one in fitted[0]._predictors for tree in one])
    assert nodes["count"].min() >= 5


def test_trees_lead_on_a_rough_table_whose_sites_disagree(model):
    assert all(isinstance(task.expert, Forest) and task.expert_share > 0.9 for task in model.tasks)
    assert accuracy(model, TEST) > 0.95
    assert model.predict(TEST).tasks.tolist() == [0] * 200 + [1] * 200


def test_the_smooth_opinions_lead_on_a_slanted_border():
    rows = np.random.default_rng(0).normal(size=(1500, 20))
    table = pd.DataFrame(rows).assign(label=np.where(rows.sum(1) > 0, "high", "low"))
    table.iloc[3, 0] = -9999
    model = learned(table[:1000])
    assert model.tasks[0].expert_share < 0.05 and accuracy(model, table[1000:]) > 0.94


def test_order_forgetting_combining_and_saving_are_exact(model, tmp_path):
    expected, first = model(TEST), learned(SITES[0])
    both = combine(learned(SITES[1], names="b"), first)
    torch.testing.assert_close(both(TEST), expected, atol=1e-4, rtol=0)
    model.save(tmp_path / "model")
    loaded = ExpertEnsemble.load(tmp_path / "model")
    assert torch.equal(loaded(TEST), expected)
    loaded.forget("b")
    assert torch.equal(loaded(TEST), first(TEST))


def test_merged_trees_still_serve_both_sites(model):
    merged = ExpertEnsemble.of(model.records)
    merged.merge(["a", "b"])
    assert isinstance(merged.tasks[0].expert, Forest) and accuracy(merged, TEST) > 0.85


def test_records_that_read_a_table_differently_work_together(tmp_path):
    def site(rows, seed, number):
        table = rough(rows, seed, number)
        shift = np.where(table.label == "odd", "day", "night") if number else np.nan
        return table.assign(shift=shift, x2=1e9 * (1 + number) + np.log(table.x2))

    model, test = learned(site(400, 0, 0), site(400, 0, 1)), site(100, 1, 1)
    assert accuracy(model, test) > 0.95 and accuracy(model, site(100, 1, 0)) > 0.85
    export_onnx(model, tmp_path / "model.onnx")
    shape = TableFormat(**model.preprocessing)
    inputs = {"inputs": shape.tensor(shape.open(test)).numpy()}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(found, model(test).exp(), atol=1e-3)
    model.forget("a")
    alone = learned(site(400, 0, 1), names="b")
    assert model.preprocessing == alone.preprocessing and torch.equal(model(test), alone(test))


def test_weights_move_the_probabilities():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=600), "label": ["a", "b"] * 300})
    model = learned(table.assign(sample_weight=[4, 1] * 300))
    assert float(model(table).exp()[:, 0].mean()) == pytest.approx(0.8, abs=0.06)


def test_the_strategy_takes_trees_and_options_for_networks_do_not():
    model, test = trained(blobs(2), expert="trees"), blobs(2).test["b"]
    assert (model.experts[1](test.inputs).argmax(1) == test.labels).float().mean() > 0.9
    assert not isinstance(learned(SITES[0][:60], epochs=1).experts[0], Forest)
    with pytest.raises(TceemError, match="Trees cannot take --epochs"):
        learned(SITES[0], expert="trees", epochs=1)
