import copy

import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import blobs, inputs_of, outputs, strategy, trained

from tceem_avalanche import ExpertEnsemble, Samples, export_onnx
from tceem_avalanche.experts.architectures import NoExpert
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fitting import with_task
from tceem_avalanche.selectors.subspace import Subspace

TASKS = 16
STREAM = blobs(TASKS, size=40, noise=0.7)
INPUTS = inputs_of(STREAM.test)
EXPERT = "mlp:hidden=8:layers=1"


@pytest.fixture(scope="module")
def ensemble():
    return trained(STREAM, expert=EXPERT, selector="subspace")


@pytest.fixture(scope="module")
def in_full():
    return trained(STREAM, expert=EXPERT, selector="subspace:shortlist=false")


def test_it_answers_as_scoring_every_task_does(ensemble, in_full):
    found, expected = ensemble.predict(INPUTS), in_full.predict(INPUTS)
    assert (found.tasks == expected.tasks).float().mean() > 0.99
    assert (found.labels == expected.labels).float().mean() > 0.99
    assert (found.membership - expected.membership).abs().sum(1).mean() < 0.02
    assert (found.familiarity - expected.familiarity).abs().mean() < 0.01
    assert found.scores.isfinite().all() and found.scores.abs().max() < 100
    torch.testing.assert_close(found.membership.sum(1), torch.ones(len(INPUTS)))


def test_few_tasks_are_scored_in_full(ensemble, monkeypatch):
    rows, score = [], Subspace.class_scores
    monkeypatch.setattr(Subspace, "class_scores", lambda m, s: rows.append(len(s)) or score(m, s))
    ensemble.predict(INPUTS)
    assert 5 <= sum(rows) / len(INPUTS) < 6


@given(rows=st.lists(st.integers(0, len(INPUTS) - 1), min_size=1, max_size=9))
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(ensemble, rows):
    whole, part = ensemble.predict(INPUTS), ensemble.predict(INPUTS[rows])
    for name in "scores", "membership", "confidence", "familiarity", "margin":
        expected = getattr(whole, name)[rows]
        torch.testing.assert_close(getattr(part, name), expected, atol=2e-3, rtol=1e-3)


def test_nor_do_the_log_probabilities_of_unlisted_classes():
    stream = blobs(TASKS, size=20, class_il=True)
    ensemble, inputs = trained(stream, selector="subspace", train_epochs=1), inputs_of(stream.test)
    torch.testing.assert_close(ensemble(inputs[:1]), ensemble(inputs)[:1], atol=0.1, rtol=1e-3)


def test_evaluation_agrees_with_predicting(ensemble):
    found = outputs(strategy(ensemble=ensemble, eval_mb_size=7), STREAM.benchmark().test_stream)
    torch.testing.assert_close(found.exp(), ensemble(INPUTS).exp(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("fusion", ["softmax", "top-k:k=8"])
def test_rules_that_weigh_many_tasks_get_all_scores(ensemble, in_full, fusion):
    changed = copy.copy(ensemble)
    changed.fusion = ExpertEnsemble(fusion=fusion).fusion
    torch.testing.assert_close(changed.predict(INPUTS).scores, in_full.predict(INPUTS).scores)


def test_a_subset_equals_forgetting_the_others_and_survives_saving(ensemble, tmp_path):
    fewer = copy.deepcopy(ensemble)
    for name in "a", "f":
        fewer.forget(name)
    fewer.save(tmp_path)
    expected = ExpertEnsemble.load(tmp_path).predict(INPUTS)
    found = ensemble.predict(INPUTS, tasks=fewer.task_names)
    torch.testing.assert_close(found.scores, expected.scores)
    torch.testing.assert_close(found.log_probs, expected.log_probs)


@pytest.mark.usefixtures("brief_merges")
def test_a_merged_task_keeps_its_inputs(ensemble):
    merged = copy.deepcopy(ensemble)
    merged.merge(["a", "b"])
    expected = (ensemble.predict(INPUTS).tasks - 1).clamp_min(0)
    assert (merged.predict(INPUTS).tasks == expected).float().mean() > 0.99


def test_an_exported_model_gives_the_same_answers(ensemble, tmp_path):
    export_onnx(ensemble, tmp_path / "model.onnx")
    # Halfway between two tasks, many others would have some weight.
    inputs = (INPUTS + INPUTS.flip(0)) / 2
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["membership"], {"inputs": inputs.numpy()})
    torch.testing.assert_close(torch.tensor(found), ensemble.membership(inputs), atol=1e-3, rtol=0)


def test_the_temperature_falls_in_proportion_past_ten_tasks(in_full):
    soft = copy.copy(in_full)
    soft.fusion = ExpertEnsemble(fusion="calibrated:crowd=0").fusion
    inputs = (INPUTS + INPUTS.flip(0)) / 2
    expected = soft.membership(inputs) ** (TASKS / 10)
    torch.testing.assert_close(in_full.membership(inputs), expected / expected.sum(1, keepdim=True))


def test_with_a_readout_the_list_answers_alike(monkeypatch):
    model, rows, score = ExpertEnsemble(), [], Subspace.class_scores
    generator = torch.Generator().manual_seed(0)
    patterns = torch.rand(12, 2, 1, 8, 8, generator=generator).repeat(1, 250, 1, 1, 1)
    images = patterns + 0.1 * torch.randn(patterns.shape, generator=generator)
    for task, own in enumerate(images):
        expert = Expert(NoExpert()(2), torch.arange(2), NoExpert())
        samples = Samples(own[20:], torch.arange(480) % 2)
        model.records = with_task(model.records, str(task), samples, expert, seed=0)
    tested = images[:, :20].flatten(0, 1)
    expected = model.predict(tested, groups=range(len(tested)))  # which scores all tasks
    monkeypatch.setattr(Subspace, "class_scores", lambda m, s: rows.append(len(s)) or score(m, s))
    found = model.predict(tested)
    assert 5 <= sum(rows) / len(tested) < 7
    assert torch.equal(found.labels, expected.labels) and torch.equal(found.tasks, expected.tasks)
    for name in "membership", "confidence", "familiarity":
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), atol=0.02, rtol=0)


@pytest.mark.parametrize("fusion", ["shared", "calibrated"])
def test_a_task_of_many_records_keeps_its_margin_and_its_answers_in_any_batch(fusion):
    model, stream = ExpertEnsemble("subspace", fusion=fusion), blobs(7, size=600)
    first, *others = stream.train.values()
    parts = [("a", first.subset(rows)) for rows in torch.arange(600).split(100)]
    for name, source in *parts, *zip("bcdefg", others, strict=True):
        expert = Expert(NoExpert()(2), torch.arange(2), NoExpert())
        model.records = with_task(model.records, name, source.samples("cpu"), expert, seed=0)
    inputs = inputs_of(stream.test)[::30]
    found, expected = model.predict(inputs[:20]), model.predict(inputs, groups=range(len(inputs)))
    assert (found.margin < 1.5 * expected.margin[:20]).all()
    torch.testing.assert_close(found.membership, model.membership(inputs)[:20], atol=0.01, rtol=0)
