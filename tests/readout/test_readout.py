"""The readout as a function of a set of records."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_t
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge as Reference

from tceem_avalanche import defaults
from tceem_avalanche.readout import Readout, Statistics, classifiers, density
from tceem_avalanche.readout.draws import Draws
from tceem_avalanche.readout.pool import Pool


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def domains(width, seed, counts=(60, 45, 30)):
    """Three classes in domains that differ by an offset. The last lacks a class."""
    random = generator(seed)
    centres = 3 * torch.randn(3, width, generator=random) / width**0.25
    for place, count in enumerate(counts):
        labels = torch.arange(count) % (2 if place == 2 else 3)
        offset = torch.randn(width, generator=random) / width**0.25
        yield centres[labels] + offset + torch.randn(count, width, generator=random), labels


def records(parts, names="abc"):
    return [(n, y.unique(), Statistics(x, y)) for n, (x, y) in zip(names, parts, strict=False)]


def read(records, inputs):
    """The probabilities of the tasks, and of the classes by the three opinions."""
    readout = Readout([[record] for record in records])
    rows, tasks, classes = readout(inputs)
    logits = torch.stack([readout.ridge(rows), readout.discriminant(rows)])
    return tasks, torch.cat([classes[None], logits.softmax(2)])


@pytest.mark.parametrize(("seed", "names"), [(0, "abc"), (1, "aab")])
def test_neither_the_order_nor_the_class_numbers_matter(seed, names):
    parts = list(domains(8, seed))
    inputs, numbers = parts[0][0] + 0.5, torch.tensor([9, 0, 4])
    expected = read(records(parts, names), inputs)
    state = torch.get_rng_state()
    found = read(records([(x, numbers[y]) for x, y in parts], names)[::-1], inputs)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(found[1][..., [2, 0, 1]], expected[1], atol=0.02, rtol=0)
    torch.testing.assert_close(found[0].flip(1), expected[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("width", [5, 300])
def test_units_do_not_matter(width):
    parts = list(domains(width, 2))
    units = torch.logspace(-12, 12, width)
    inputs = parts[1][0] + 0.5
    expected = read(records(parts), inputs)
    found = read(records([((x + 7) * units, y) for x, y in parts]), (inputs + 7) * units)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "parts",
    [
        [(torch.ones(1, 3), torch.tensor([0]))],
        [(torch.ones(8, 3), torch.arange(8) % 2)],
        [(torch.tensor([[0.0]]), torch.tensor([0])), (torch.tensor([[1.0]]), torch.tensor([1]))],
        [(torch.eye(3, 4000), torch.arange(3))],
        [(torch.eye(4).repeat(30, 1), torch.arange(120) % 2)],
    ],
    ids=["one row", "constant", "one row a domain", "wide", "one-hot"],
)
def test_the_least_data_gives_finite_answers(parts):
    inputs, labels = map(torch.cat, zip(*parts, strict=True))
    found = read(records(parts), torch.cat([inputs, 1e30 * inputs[:1]]))
    assert all(torch.as_tensor(value).isfinite().all() for value in found)
    if len(inputs.unique(dim=0)) > 1:
        assert torch.equal(found[1].mean(0)[:-1].argmax(1), labels)


def test_the_kernel_agrees_with_scikit_learn():
    rows, labels = next(domains(4, 3))
    ours = classifiers.KernelRidge(rows, labels, 3, torch.eye(4))
    gamma = defaults.KERNEL_SHARPNESS / float(rows.var(0, correction=0).sum())
    reference = Reference(alpha=defaults.KERNEL_PENALTY * len(rows), kernel="rbf", gamma=gamma)
    reference.fit(rows.double(), np.eye(3)[labels] - 1 / 3)
    np.testing.assert_allclose(ours(rows + 0.3), reference.predict(rows.double() + 0.3), atol=5e-3)


def test_the_density_agrees_with_scipy(monkeypatch):
    monkeypatch.setattr(defaults, "CLUSTER_VOLUME", 1.0)
    rows, labels = next(domains(4, 4, [45]))
    pool = Pool(records([(rows, labels)]), generator())
    ours, inputs = density.Density(pool), (rows - pool.centre) @ pool.projection.T
    shared = torch.linalg.inv(ours.whitener @ ours.whitener.T)
    logs = [
        multivariate_t(
            mean, shared + own.T @ own / (defaults.CLUSTER_PRIOR + 5), defaults.CLUSTER_FREEDOM
        ).logpdf(inputs)
        for mean, own in zip(pool.means, pool.directions.split(4), strict=True)
    ]
    expected = torch.tensor(np.array(logs)).T.div(defaults.CLUSTER_TEMPERATURE).softmax(1)
    np.testing.assert_allclose(ours(inputs), expected, atol=1e-4)


def test_the_discriminant_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(defaults, "VARIANCE_FLOOR", 0.0)
    rows, labels = next(domains(4, 5, [300]))
    reference = LinearDiscriminantAnalysis(solver="lsqr", priors=[0.25, 0.5, 0.25]).fit(
        rows, labels
    )
    means, covariance = torch.tensor(reference.means_), torch.tensor(reference.covariance_)
    # The first and the last mean are of one class.
    ours = classifiers.Discriminant(means.float(), torch.tensor([0, 1, 0]), covariance.float())
    expected = reference.predict_proba(rows / 2)[:, 1]
    np.testing.assert_allclose(ours(rows / 2).softmax(1)[:, 1], expected, atol=2e-3)


def test_the_kernels_logits_come_near_the_true_log_odds():
    labels = torch.arange(4000) % 2
    rows = torch.randn(4000, 2, generator=generator()) + 0.5 * labels[:, None]
    ridge = classifiers.KernelRidge(rows[:1500], labels[:1500], 2, torch.eye(2))
    ridge.calibrate(rows[1500:], labels[1500:])
    expected = (0.5 * rows.sum(1) - 0.25).sigmoid()
    assert (ridge(rows).softmax(1)[:, 1] - expected).abs().mean() < 0.05


def test_draws_are_balanced_and_offsets_come_from_shared_classes_alone():
    noise = 0.1 * torch.randn(400, 2, generator=generator())
    labels = (torch.arange(400) < 20).long()
    rows = noise + torch.stack([labels, 0 * labels], 1)
    shifted = rows + torch.tensor([0, 2])
    pool = Pool(records([(rows, labels), (shifted, labels)]), generator())
    draws = Draws(pool)
    gap = torch.linalg.solve(pool.projection, draws.offsets[1] - draws.offsets[0])
    torch.testing.assert_close(gap, torch.tensor([0, 2.0]), atol=0.08, rtol=0)
    assert draws(1000, generator())[1].float().mean() == pytest.approx(0.5, abs=0.01)
    apart = Pool(records([(rows, labels), (shifted, labels + 2)]), generator())
    assert Draws(apart).offsets.abs().max() < 1e-6 and not apart.missing.any()
