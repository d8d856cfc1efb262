import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import percentileofscore
from sklearn import linear_model
from sklearn.covariance import ShrunkCovariance
from sklearn.decomposition import PCA
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import LocalOutlierFactor, NearestCentroid
from toys import blobs, inputs_of, trained, view

from tceem_avalanche import registry
from tceem_avalanche.selectors import score_maps

RANDOM = np.random.default_rng(0)
TRAIN, QUERY = (RANDOM.normal(size=(n, 8)) * np.arange(1, 9) + 3 for n in (200, 30))
LABELS = np.arange(200) % 2


def scores(spec, train=TRAIN):
    model = registry.create("selectors", spec)
    model.fit(view(train, LABELS[: len(train)]))
    return model.score(view(QUERY)).numpy()


def mahalanobis(rows, shrinkage):
    return ShrunkCovariance(shrinkage=shrinkage).fit(rows).mahalanobis(QUERY)


@given(size=st.integers(2, 200), neighbors=st.integers(1, 30))
def test_lof_against_scikit_learn(size, neighbors):
    reference = LocalOutlierFactor(min(neighbors, size - 1), novelty=True).fit(TRAIN[:size])
    found = scores(f"lof:neighbors={neighbors}", TRAIN[:size])
    np.testing.assert_allclose(found, reference.score_samples(QUERY), rtol=1e-4)


def test_lof_over_several_blocks_of_points():
    train = np.random.default_rng(1).normal(size=(4100, 8)) * 5
    model = registry.create("selectors", "lof")
    model.fit(view(train, np.zeros(len(train), int)))
    reference = LocalOutlierFactor(novelty=True).fit(train)
    np.testing.assert_allclose(model.score(view(QUERY)), reference.score_samples(QUERY), rtol=1e-3)


def test_gaussian_selectors_against_scikit_learn():
    np.testing.assert_allclose(
        scores("mahalanobis:shrinkage=0.2") ** 2, mahalanobis(TRAIN, 0.2), rtol=1e-4
    )
    nearest = np.min([mahalanobis(TRAIN[c::2], 0.5) for c in (0, 1)], 0)
    np.testing.assert_allclose(-scores("fecam"), nearest, rtol=1e-4)
    relative = registry.create("selectors", "relative-mahalanobis")
    relative.add_task(view(TRAIN, LABELS))
    relative.add_task(view(TRAIN + 5, LABELS))
    expected = mahalanobis(np.r_[TRAIN, TRAIN + 5], 0.5) - nearest
    np.testing.assert_allclose(relative.score(view(QUERY))[:, 0], expected, atol=1e-3)


def test_centroid_selectors():
    centroids = NearestCentroid().fit(TRAIN, LABELS).centroids_
    np.testing.assert_allclose(-scores("ncm"), cdist(QUERY, centroids).min(1), rtol=1e-4)
    np.testing.assert_allclose(
        -scores("kmeans", TRAIN[:5]), cdist(QUERY, TRAIN[:5]).min(1), rtol=1e-4
    )


def test_reconstruction_against_scikit_learn():
    pca = PCA(3).fit(TRAIN)
    error = np.linalg.norm(QUERY - pca.inverse_transform(pca.transform(QUERY)), axis=1)
    np.testing.assert_allclose(-scores("reconstruction:rank=3"), error, rtol=1e-3)
    assert np.median(-scores("reconstruction:rank=3:normalise=true")) == pytest.approx(1, abs=0.25)


def test_subspace_is_the_mahalanobis_distance_of_a_low_rank_gaussian():
    classes = [TRAIN[c::2] for c in (0, 1)]
    spread, distances = np.mean([rows.var(0).sum() for rows in classes]), []
    for rows in classes:
        variances, axes = np.linalg.eigh(np.cov(rows.T, bias=True))
        noise = (variances[:5].sum() + spread * 10 / len(rows)) / 5
        covariance = (axes[:, 5:] * variances[5:]) @ axes[:, 5:].T + noise * np.eye(8)
        centred = QUERY - rows.mean(0)
        distances.append(noise * (centred @ np.linalg.inv(covariance) * centred).sum(1))
    np.testing.assert_allclose(
        scores("subspace:rank=3:prior=10:balance=0"), -np.log(np.min(distances, 0)), rtol=1e-3
    )


def test_ridge_task_by_task_equals_ridge_on_all_data():
    selector, everything = registry.create("selectors", "ridge:penalty=2"), np.r_[TRAIN, -TRAIN]
    selector.add_task(view(TRAIN, LABELS))
    selector.add_task(view(-TRAIN, LABELS))
    reference = linear_model.Ridge(2 * (everything**2).sum(1).mean(), fit_intercept=False)
    reference.fit(everything, np.eye(4)[np.r_[LABELS, LABELS + 2]])
    found = torch.cat(selector.class_scores(view(QUERY)), 1)
    np.testing.assert_allclose(found, reference.predict(QUERY), atol=1e-4)


def test_wide_ridge_without_some_samples_equals_ridge_on_the_rest():
    rows, queries = np.split(np.random.default_rng(1).normal(size=(230, 700)), [200])
    selector = registry.create("selectors", "ridge")
    selector.add_task(view(rows, LABELS))
    trial = selector.without(view(rows[150:], LABELS[150:]), torch.tensor([0, 1]))
    for model, count in (selector, 200), (trial, 150):
        reference = linear_model.Ridge(
            0.03 * (rows[:count] ** 2).sum(1).mean(), fit_intercept=False
        )
        reference.fit(rows[:count], np.eye(2)[LABELS[:count]])
        (found,) = model.class_scores(view(queries))
        np.testing.assert_allclose(found, reference.predict(queries), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("msp", lambda z: z.softmax(1).amax(1) - 1),
        ("max-logit", lambda z: z.amax(1)),
        ("energy", lambda z: z.exp().sum(1).log()),
    ],
)
def test_expert_confidence(name, formula):
    ensemble, inputs = trained(selector=name), inputs_of(blobs().test)
    expected = torch.stack([formula(expert(inputs)) for expert in ensemble.experts], 1)
    torch.testing.assert_close(ensemble.predict(inputs).scores, expected)


def test_score_maps():
    raw, query = torch.tensor(TRAIN[:, 0]).float(), torch.tensor(QUERY[:, 0]).float()
    is_own = torch.tensor(np.random.default_rng(1).random(200)) < torch.sigmoid(2 * raw - 6)
    reference = IsotonicRegression(out_of_bounds="clip").fit(raw.double(), is_own)
    np.testing.assert_allclose(
        score_maps.isotonic(raw, is_own)(query), reference.predict(query), atol=1e-4
    )
    np.testing.assert_allclose(
        score_maps.affine(raw, is_own)(query), torch.sigmoid(2 * query - 6), atol=0.12
    )
    np.testing.assert_allclose(
        score_maps.percentile(raw)(query), percentileofscore(raw, query) / 100, atol=0.015
    )


def test_the_temperature_of_known_probabilities_is_recovered():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(4000, 3, generator=generator)
    targets = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert score_maps.best_temperature([5 * logits], [targets], around=1.0) == pytest.approx(
        5, rel=0.1
    )


def test_a_small_task_keeps_its_inputs_beside_a_large_one():
    random = np.random.default_rng(0)
    # Two tasks with slowly falling spectra, whose covariances differ a little.
    mixes = [
        (np.eye(200) + 0.03 * random.normal(size=(200, 200))) / np.arange(1, 201)[:, None] ** 0.7
        for _ in "ab"
    ]
    small, large, query = (
        random.normal(size=(n, 200)) @ mixes[t] for n, t in ((60, 0), (2000, 1), (300, 0))
    )
    kept = []
    for spec in "subspace:balance=0", "subspace":
        own, other = (registry.create("selectors", spec) for _ in "ab")
        own.fit(view(small, np.zeros(60, int)))
        other.fit(view(large, np.zeros(2000, int)))
        kept.append(float((own.score(view(query)) > other.score(view(query))).float().mean()))
    assert kept[1] > kept[0] + 0.3
