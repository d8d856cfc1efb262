import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import LocalOutlierFactor
from toys import WIDTH, blobs, inputs_of, trained

from tceem_avalanche import ExpertEnsemble, Features, TceemError, registry
from tceem_avalanche.data.source import Source
from tceem_avalanche.selectors.lof import LocalOutlierFactor as Lof
from tceem_avalanche.selectors.ridge import Ridge
from tceem_avalanche.selectors.subspace import Subspace
from tceem_avalanche.streams.stream import Stream

STREAM = blobs(noise=2.5, size=100)
INPUTS = inputs_of(STREAM.test)


@pytest.fixture(scope="module")
def default():
    return trained(STREAM)


def expert_probabilities(ensemble):
    return torch.stack([expert(INPUTS).softmax(1) for expert in ensemble.experts], 1)


@pytest.mark.parametrize(
    ("rule", "weights"),
    [
        ("paper", lambda lof: (1 / lof).softmax(1)),
        ("softmax", lambda lof: (-lof).softmax(1)),
        ("hard", lambda lof: (lof == lof.amin(1, keepdim=True)).float()),
    ],
)
def test_equation_1_with_scikit_learns_lof(rule, weights):
    detectors = [
        LocalOutlierFactor(novelty=True).fit(s.inputs.numpy()) for s in STREAM.train.values()
    ]
    lof = -torch.stack(
        [torch.tensor(d.score_samples(INPUTS.numpy())) for d in detectors], 1
    ).float()
    ensemble = trained(STREAM, selector="lof", fusion=rule)
    torch.testing.assert_close(ensemble.membership(INPUTS), weights(lof))
    expected = (weights(lof)[:, :, None] * expert_probabilities(ensemble)).sum(1)
    torch.testing.assert_close(ensemble(INPUTS).exp(), expected)


def test_top_k_renormalises_the_best_weights():
    soft = trained(STREAM, selector="mahalanobis").membership(INPUTS)
    kept = soft.scatter(1, soft.argmin(1, keepdim=True), 0.0)
    found = trained(STREAM, selector="mahalanobis", fusion="top-k:k=2").membership(INPUTS)
    torch.testing.assert_close(found, kept / kept.sum(1, keepdim=True))


def test_product_and_direct_follow_the_joint_posterior():
    ensemble = trained(STREAM, selector="ncm", fusion="product")
    means = [s.inputs[s.labels == c].mean(0) for s in STREAM.train.values() for c in (0, 1)]
    temperature = torch.tensor([task.calibration.temperature for task in ensemble.tasks]).median()
    joint = (-torch.cdist(INPUTS, torch.stack(means)) / temperature).softmax(1).view(-1, 3, 2)
    product = (joint * expert_probabilities(ensemble)).sum(1)
    torch.testing.assert_close(
        ensemble(INPUTS).exp(), product / product.sum(1, keepdim=True), atol=1e-3, rtol=0
    )
    ensemble.fusion = registry.create("fusions", "direct")
    torch.testing.assert_close(ensemble(INPUTS).exp(), joint.sum(1), atol=1e-4, rtol=0)


def test_experts_without_weight_are_not_run():
    ensemble, rows = trained(blobs(), fusion="hard"), []
    for expert in ensemble.experts:
        expert.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    ensemble(blobs().test["b"].inputs)
    assert rows == [60]


@pytest.mark.parametrize("scale", [1000, 0.001])
@pytest.mark.parametrize(
    ("base", "method"),
    [(Subspace, "class_scores"), (Subspace, "score"), (Lof, "score"), (Ridge, "score")],
)
def test_the_scale_of_scores_changes_no_default_prediction(base, method, scale):
    scaled = type(
        "Scaled", (base,), {method: lambda self, s: scale * getattr(base, method)(self, s)}
    )
    plain, other = (trained(STREAM, selector=cls()).predict(INPUTS) for cls in (base, scaled))
    assert torch.equal(plain.labels, other.labels)
    torch.testing.assert_close(plain.log_probs.exp(), other.log_probs.exp(), atol=1e-3, rtol=0)
    torch.testing.assert_close(
        plain.familiarity, other.familiarity, atol=1e-3, rtol=0, equal_nan=True
    )


@given(rows=st.lists(st.integers(0, len(INPUTS) - 1), min_size=1, max_size=20))
def test_a_prediction_does_not_depend_on_its_batch(default, rows):
    torch.testing.assert_close(
        default(INPUTS[rows]).exp(), default(INPUTS)[rows].exp(), atol=1e-4, rtol=0
    )


@given(scale=st.floats(-1e4, 1e4))
def test_outputs_are_finite_distributions(default, scale):
    prediction = default.predict(INPUTS[:9] * scale)
    assert prediction.log_probs.isfinite().all()
    for shares in prediction.log_probs.exp(), prediction.membership:
        torch.testing.assert_close(shares.sum(1), torch.ones(9), atol=1e-3, rtol=0)


def test_abstention_by_confidence_and_margin_drops_the_errors(default):
    labels = torch.cat([source.labels for source in STREAM.test.values()])
    tasks = torch.arange(3).repeat_interleave(100)
    assert not default.predict(INPUTS).abstained.any()
    sure = default.predict(INPUTS, min_confidence=0.9)
    assert torch.equal(sure.abstained, sure.log_probs.exp().amax(1) < 0.9)
    wrong = (sure.labels != labels).float()
    assert wrong[~sure.abstained].mean() < wrong[sure.abstained].mean() / 2
    clear = default.predict(INPUTS, min_margin=2)
    misrouted = (clear.tasks != tasks).float()
    assert misrouted[~clear.abstained].mean() < misrouted[clear.abstained].mean() / 2


def test_familiarity_rejects_strangers_and_the_stated_share_of_own_inputs():
    stream = blobs(size=1000)
    ensemble = trained(stream, train_epochs=1)
    own = ensemble.predict(inputs_of(stream.test), min_familiarity=0.1).abstained
    assert own.float().mean() == pytest.approx(0.1, abs=0.04)
    assert ensemble.predict(blobs(seed=5).test["a"].inputs, min_familiarity=0.01).abstained.all()
    with pytest.raises(TceemError, match="task-local"):
        trained(selector="ridge").predict(INPUTS, min_familiarity=0.1)


def test_groups_sum_their_scores(default):
    single = default.predict(INPUTS)
    grouped = default.predict(INPUTS, groups=torch.arange(300) // 20 * 7)
    torch.testing.assert_close(grouped.scores[::20], single.scores.view(15, 20, 3).sum(1))
    assert grouped.tasks.tolist() == [0] * 100 + [1] * 100 + [2] * 100 != single.tasks.tolist()


def test_a_subset_equals_an_ensemble_of_those_tasks(default):
    pair = blobs(noise=2.5, size=100)
    del pair.train["b"]
    assert torch.equal(default.predict(INPUTS, tasks=["c", "a"]).log_probs, trained(pair)(INPUTS))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (INPUTS[:, :5], {}, "shape"),
        (INPUTS / 0, {}, "NaN or infinite"),
        (INPUTS[:0], {}, "no inputs"),
        (INPUTS, {"tasks": ["z"]}, "Choose from: a, b, c"),
        (INPUTS, {"groups": [0]}, "one number for each"),
        (INPUTS, {"min_confidence": 90}, "between 0 and 1"),
    ],
)
def test_bad_input_is_explained(default, inputs, options, message):
    with pytest.raises(TceemError, match=message):
        default.predict(inputs, **options)


def test_an_untrained_ensemble_says_so():
    with pytest.raises(TceemError, match="no task yet"):
        ExpertEnsemble()(INPUTS)


def test_the_selectors_class_scores_count_less_beside_a_better_expert():
    inputs = torch.randn(6000, WIDTH, generator=torch.Generator().manual_seed(0))
    train, test = (Source(part, (part[:, 0] > 0).long()) for part in inputs.split(3000))
    noisy = Source(train.inputs, train.labels.roll(1))
    weights = []
    for source in train, noisy:
        stream = Stream({"a": source}, {"a": test}, ["0", "1"])
        ensemble = trained(stream, selector="ncm", features=Blind(), train_epochs=1)
        weights.append(ensemble.tasks[0].calibration.class_weight)
    # The ratio of the errors, halved: next to none against chance, then chance against chance.
    assert weights == [0.25, pytest.approx(0.5, abs=0.1)]


class Blind(Features):
    def __call__(self, inputs):
        return inputs[:, 1:]
