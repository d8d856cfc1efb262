"""The default rule on small, incomplete and contrary domains."""

import pytest
import torch
from sklearn.datasets import load_digits, make_circles
from sklearn.linear_model import LogisticRegression
from toys import WIDTH, blobs, inputs_of, small_model, trained

from tceem_avalanche import ExpertEnsemble
from tceem_avalanche.data.source import Source
from tceem_avalanche.inference import derived as deriving
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.streams.stream import Stream

DIGITS = load_digits()
IMAGES, LABELS = torch.tensor(DIGITS.images[:, None] / 16).float(), torch.tensor(DIGITS.target)


def learned(*parts, **options):
    sources = {f"domain {place}": Source(*part) for place, part in enumerate(parts)}
    names = list(map(str, range(10)))
    return trained(Stream(sources, sources, names), expert="mlp:hidden=16", **options)


def digits(counts, start=0):
    rows = torch.cat([torch.where(digit == LABELS)[0][start:][:n] for digit, n in counts.items()])
    return IMAGES[rows], LABELS[rows]


def share_right(model, inputs, labels):
    return float((model(inputs).argmax(1) == labels).float().mean())


def site(offset, classes, count, seed, width=20):
    """Class c is raised in column c, and the whole site by `offset` in the last columns."""
    labels = torch.tensor(classes).repeat(count)
    rows = torch.randn(len(labels), width, generator=torch.Generator().manual_seed(seed))
    rows[:, -5:] += offset
    return rows + 4 * torch.eye(width)[labels], labels


def test_a_large_domain_does_not_swallow_a_small_one():
    small, test = digits({4: 5, 7: 5}), digits({4: 50, 7: 50}, start=110)
    assert share_right(learned(small, digits({0: 100, 1: 100})), *test) > 0.9


def test_a_small_class_fares_as_under_a_balanced_logistic_regression():
    (inputs, labels), test = digits({3: 120, 8: 5}), digits({3: 50, 8: 50}, start=120)
    reference = LogisticRegression(class_weight="balanced").fit(inputs.flatten(1), labels)
    expected = reference.score(test[0].flatten(1), test[1])
    assert share_right(learned((inputs, labels), balanced=True), *test) > expected - 0.05


@pytest.mark.parametrize("shown", [[0], [0, 2]])
def test_a_site_keeps_the_classes_that_it_has_not_shown(shown):
    whole, (inputs, labels) = site(0, [0, 1, 2, 3], 60, 0), site(2, [0, 1, 2, 3], 100, 1)
    model = learned(whole, site(2, shown, 60, 2))
    assert share_right(model, inputs, labels) > share_right(learned(whole), inputs, labels) - 0.02
    never_shown = inputs[~torch.isin(labels, torch.tensor(shown))]
    assert model(never_shown)[:, shown].exp().max() < 0.99


def test_two_sites_of_one_class_each_are_never_certain():
    assert (
        learned(site(0, [0], 60, 0), site(4, [1], 60, 1))(site(0, [1], 50, 2)[0]).exp().max() < 0.99
    )


def test_one_look_may_mean_opposite_classes_in_two_domains():
    (first, labels), (second, _) = site(0, [0, 1], 150, 0), site(4, [0, 1], 150, 1)
    model = learned((first[:200], labels[:200]), (second[:200], 1 - labels[:200]))
    assert share_right(model, first[200:], labels[200:]) > 0.95
    assert share_right(model, second[200:], 1 - labels[200:]) > 0.95


def test_rings_beside_a_useless_column_in_large_units():
    rings, labels = map(torch.tensor, make_circles(600, noise=0.08, factor=0.5, random_state=0))
    useless = 1e5 * torch.randn(600, 1, generator=torch.Generator().manual_seed(0))
    rows = torch.cat([rings.float(), useless, torch.ones(600, 1)], 1)
    assert share_right(learned((rows[:400], labels[:400])), rows[400:], labels[400:]) > 0.95


def test_a_saved_model_brings_its_readout_and_forgetting_is_exact(tmp_path, monkeypatch):
    stream = blobs(noise=2)
    model, inputs = trained(stream, expert="mlp:hidden=8"), inputs_of(stream.test)
    model.save(tmp_path / "model")
    with monkeypatch.context() as patched:
        patched.setattr(deriving, "Readout", None)
        loaded = ExpertEnsemble.load(tmp_path / "model")
        assert torch.equal(loaded(inputs), model(inputs))
    loaded.forget("c")
    assert torch.equal(loaded(inputs), trained(stream.first(2), expert="mlp:hidden=8")(inputs))


def screening(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=generator) < 0.03).long()
    return torch.randn(count, 4, generator=generator) + labels[:, None], labels


@pytest.mark.parametrize(("balanced", "prior"), [(False, 0.03), (True, 0.5)])
def test_probabilities_are_near_those_of_bayes_rule(balanced, prior):
    inputs, _ = screening(3000, 1)
    expected = (inputs.sum(1) - 2 + torch.tensor(prior).logit()).sigmoid()
    found = learned(screening(3000, 0), balanced=balanced)(inputs).exp()[:, 1]
    assert found.mean() == pytest.approx(float(expected.mean()), rel=0.35)
    assert (found - expected).abs().mean() < 0.5 * expected.mean()


def test_the_domain_that_is_reported_is_the_one_with_the_most_weight():
    parts = [digits({3: 30, 8: 30}, start) for start in (0, 30, 60)]
    found = learned(*parts).predict(IMAGES[:300])
    assert (found.scores.argmax(1) != found.tasks).any()
    assert torch.equal(
        found.membership.gather(1, found.tasks[:, None])[:, 0], found.membership.amax(1)
    )


@pytest.mark.parametrize("parts", [{"selector": "subspace"}, {"features": "pca:rank=4"}])
def test_a_named_selector_and_features_that_differ_by_task_get_no_readout(parts):
    model = trained(blobs(2), **parts)
    assert derived(model.records).readout is None and not model.tasks[0].statistics


def test_an_adopted_expert_answers_for_its_own_domain():
    stream, model = blobs(2, noise=1), trained(blobs(1, noise=1))
    inputs, labels = stream.train["b"].inputs + 8, stream.train["b"].labels
    expert = torch.nn.Linear(WIDTH, 2)
    expert.weight.data, expert.bias.data = torch.zeros(2, WIDTH), torch.tensor([0.0, 30.0])
    model.adopt("b", expert, inputs, labels)
    assert derived(model.records).readout is not None
    assert model(inputs).argmax(1).float().mean() > 0.95
    alone = ExpertEnsemble()
    alone.adopt("b", small_model(2), inputs, labels)
    assert derived(alone.records).readout is None


def test_an_input_of_a_site_of_one_class_is_judged_as_if_it_came_from_the_others():
    (rows, labels), tested = site(0, [0, 1], 100, 0), site(0, [0, 1], 50, 1)[0]
    shift = 8 * torch.randn(20, generator=torch.Generator().manual_seed(2))
    model = learned((rows, labels), (rows[labels == 1] + shift, labels[labels == 1]))
    readout = derived(model.records).readout
    torch.testing.assert_close(
        readout(tested + shift).rows, readout(tested).rows, atol=0.01, rtol=0
    )
    assert share_right(model, tested + shift, site(0, [0, 1], 50, 1)[1]) > 0.97


def test_the_clusters_of_a_site_of_one_class_do_not_vote_for_it():
    rows, labels = site(0, [0, 1], 200, 0)
    gap = rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
    # That site's class 1 spreads as far as the other site's class 0, and beyond.
    spread = rows[labels == 1][:19] + torch.linspace(-4, 4, 19)[:, None] * gap
    readout = derived(learned((rows, labels), (spread, torch.ones(19).long())).records).readout
    far = rows[labels == 0][:20] - 2 * gap
    assert readout(far).classes[:, 0].min() > 0.7
