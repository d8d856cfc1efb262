import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from toys import WIDTH, accuracy, blobs, inputs_of, small_model, trained

from tceem_avalanche import ExpertEnsemble, TceemError, export_onnx
from tceem_avalanche.state import nbytes
from tceem_avalanche.streams.standard import split_digits

STREAM = blobs()
INPUTS = inputs_of(STREAM.test)


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"selector": "lof", "features": "tuned:epochs=1"},
        {"selector": "kmeans"},
        {"selector": "equal"},
        {"selector": "msp:calibration=percentile"},
    ],
)
@pytest.mark.parametrize("name", ["a", "b"])
def test_forgetting_equals_never_learning(parts, name):
    ensemble, without = trained(STREAM, **parts), blobs()
    ensemble.forget(name)
    del without.train[name]
    never = trained(without, **parts)
    assert torch.equal(ensemble(INPUTS), never(INPUTS))
    assert nbytes(ensemble) == nbytes(never)


@pytest.mark.parametrize(
    "parts",
    [
        {"selector": "ridge"},
        {"selector": "msp:calibration=isotonic"},
        {"features": "pca"},
        {"objective": "not-mine"},
    ],
)
def test_forgetting_is_refused_where_traces_would_stay(parts):
    ensemble = trained(STREAM, **parts)
    with pytest.raises(TceemError, match="cannot be taken out"):
        ensemble.forget("a")
    assert ensemble.task_names == ["a", "b", "c"]


def test_adopted_experts_of_other_architectures_work_beside_trained_ones():
    ensemble, source = trained(STREAM.first(2), selector="ncm", fusion="hard"), STREAM.train["c"]
    means = torch.stack([source.inputs[source.labels == label].mean(0) for label in (1, 0)])
    reversed_expert = nn.Linear(WIDTH, 2)
    reversed_expert.load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
    with pytest.raises(TceemError, match="no output"):
        ensemble.adopt("c", reversed_expert, source.inputs, source.labels, classes=[1, 2])
    ensemble.adopt("c", reversed_expert, source.inputs, source.labels, classes=[1, 0])
    assert torch.equal(ensemble.experts[2].weight, means)
    assert reversed_expert.weight.requires_grad
    assert accuracy(ensemble, STREAM) > 0.97


@pytest.mark.parametrize("class_il", [False, True])
def test_a_merged_expert_serves_both_tasks(class_il, tmp_path):
    stream = blobs(class_il=class_il)
    ensemble = trained(stream, expert="mlp:hidden=16", fusion="hard")
    ensemble.merge(["a", "c"])
    ensemble.save(tmp_path)
    loaded = ExpertEnsemble.load(tmp_path)
    assert (loaded.task_names, len(loaded.experts)) == (["a+c", "b"], 2)
    assert accuracy(loaded, stream) > 0.97
    with pytest.raises(TceemError, match="merged into 'a\\+c'"):
        loaded.forget("a")


def test_the_papers_recipe_averages_the_in_domain_models():
    ensemble = trained(STREAM, selector="lof")
    before = ensemble.predict(INPUTS).scores
    with pytest.raises(TceemError, match="Pass its factory"):
        ensemble.merge(["a", "b"])
    ensemble.merge(["a", "b"], recipe="paper", expert=small_model)
    torch.testing.assert_close(ensemble.predict(INPUTS).scores[:, 0], before[:, :2].mean(1))


@pytest.mark.usefixtures("brief_merges")
def test_the_cap_merges_the_closest_pair():
    stream = blobs()
    stream.train["c"].inputs = stream.train["a"].inputs + 0.3
    assert trained(stream, max_experts=2).task_names == ["a+c", "b"]


def test_onnxruntime_agrees(tmp_path):
    parts = {"selector": "lof", "features": "oriented", "fusion": "paper"}
    stream = split_digits().first(2)
    ensemble, inputs = trained(stream, expert="mlp:hidden=8", **parts), inputs_of(stream.test)
    export_onnx(ensemble, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in inputs, inputs[:1]:
        probabilities, membership = session.run(None, {"inputs": rows.numpy()})[:2]
        np.testing.assert_allclose(probabilities, ensemble(rows).exp(), atol=1e-4)
        np.testing.assert_allclose(membership, ensemble.membership(rows), atol=1e-3)


@pytest.mark.parametrize("selector", ["sklearn", "oracle"])
def test_a_selector_that_cannot_be_exported_says_so(selector, tmp_path):
    with pytest.raises(TceemError, match=f"{selector}, cannot be exported"):
        export_onnx(trained(selector=selector), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
