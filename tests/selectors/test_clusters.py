import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from toys import view

from tceem_avalanche.selectors.outline import Outline, Outlines
from tceem_avalanche.selectors.subspace import Subspace
from tceem_avalanche.state import nbytes

CORNERS = 6 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def around(centres, count, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 8)) * [1, 1, *[0.3] * 6]
    rows[:, :2] += centres[random.integers(len(centres), size=count)]
    return rows


def fitted(rows, **options):
    model = Subspace(**options)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model.fit(view(rows, np.zeros(len(rows), int)))
    return model


def test_clusters_reject_the_gap_between_them_which_one_gaussian_prefers():
    queries = view(np.r_[around(CORNERS, 200, 1), around(np.zeros((1, 2)), 200, 2)])
    train, is_own = around(CORNERS, 2000, 0), [1] * 200 + [0] * 200
    assert roc_auc_score(is_own, fitted(train).score(queries)) > 0.9
    assert roc_auc_score(is_own, fitted(train, clusters=1).score(queries)) < 0.5


@given(seed=st.integers(0, 100), clusters=st.integers(2, 12))
def test_clusters_leave_the_level_of_a_classs_own_scores(seed, clusters):
    train = around(CORNERS, 1000, seed)
    means = [float(fitted(train, clusters=c).score(view(train)).mean()) for c in (1, clusters)]
    assert means[1] == pytest.approx(means[0], abs=0.01)


def test_a_lone_outlier_is_not_kept_as_a_cluster():
    train = around(CORNERS, 1500, 0)
    train[0, :2] = 300
    scores = fitted(train).score(view(train))
    assert scores[0] < scores[1:].min()


@pytest.mark.parametrize("distinct", [1, 2, 5])
def test_repeated_rows_score_finitely_and_highest(distinct):
    rows = around(CORNERS, distinct, 0)
    model = fitted(np.tile(rows, (1200, 1)))
    own, others = model.score(view(rows)), model.score(view(around(CORNERS, 50, 1)))
    assert own.isfinite().all() and others.isfinite().all() and own.min() > others.max()


def test_the_state_does_not_grow_with_the_samples():
    small, large = (nbytes(fitted(around(CORNERS, count, 0))) for count in (1000, 10_000))
    assert small == large


def test_rough_scores_are_the_residuals_of_scikit_learns_pca():
    tasks = [around(CORNERS, count, 0) * np.arange(1, 9) + count for count in (4, 50, 300)]
    queries = np.concatenate([task[:3] + 1 for task in tasks])
    outlines = tuple(
        Outline(torch.tensor(task).float(), torch.arange(len(task)) % 2, balance=0)
        for task in tasks
    )
    expected = []
    for task in tasks:
        pca = PCA(min(4, len(task) // 2)).fit(task)
        expected.append(((queries - pca.inverse_transform(pca.transform(queries))) ** 2).sum(1))
    found = Outlines(outlines)(view(queries))
    np.testing.assert_allclose(found, -np.log(expected).T, atol=0.05)
