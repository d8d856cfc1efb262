"""What a task keeps, against the rows that it was made from."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from tceem_avalanche.readout import Statistics
from tceem_avalanche.state import nbytes

DIGITS = load_digits()
PIXELS, LABELS = torch.tensor(DIGITS.data).float(), torch.tensor(DIGITS.target)


def means_of(statistics):
    return statistics.centre + statistics.scale * statistics.means


def test_the_clusters_add_up_to_each_class_and_to_the_covariance():
    random = np.random.default_rng(0)
    labels = np.repeat([7, 2, 4], [300, 40, 160])
    rows = random.uniform(size=(500, 6)) @ (np.eye(6) + 0.2) * np.logspace(-3, 3, 6)
    rows += labels[:, None] * np.logspace(-3, 3, 6)
    kept = Statistics(torch.tensor(rows).float(), torch.tensor(labels))
    for position, label in enumerate([2, 4, 7]):
        counts = kept.counts * (kept.classes == position)
        assert counts.sum() == (labels == label).sum()
        mean = counts.float() @ means_of(kept) / counts.sum()
        np.testing.assert_allclose(mean, rows[labels == label].mean(0), rtol=2e-3)
    parts = torch.cat([kept.counts.sqrt()[:, None] * kept.means, kept.directions, kept.shared])
    scatter = parts.T @ parts + kept.diagonal.diag()
    np.testing.assert_allclose(scatter / 500, np.corrcoef(rows.T), atol=0.01)


@pytest.mark.parametrize("count", [5, 6, 9, 20, 60])
def test_no_row_lies_in_what_is_kept(count):
    rows = torch.randn(count, 200, generator=torch.Generator().manual_seed(count))
    rows[0] *= 10  # an odd row is the easiest to find
    kept = Statistics(rows, torch.zeros(count, dtype=torch.long))
    directions = torch.cat([kept.directions, kept.shared]).float()
    assert kept.counts.min() >= 5 and len(directions) <= count // 2
    assert len(kept.means) + len(directions) < count
    assert torch.cdist(rows, means_of(kept)).min() > 0.5 * 200**0.5


@pytest.mark.parametrize("are_copies", [True, False], ids=["copies", "views of a subject"])
def test_one_sample_seen_many_times_is_no_cluster(are_copies):
    generator = torch.Generator().manual_seed(0)
    odd = 3 * torch.randn(30, generator=generator)
    views = odd + 0.01 * (not are_copies) * torch.randn(20, 30, generator=generator)
    rows = torch.cat([torch.randn(80, 30, generator=generator), views])
    groups = None if are_copies else torch.arange(100).clamp_max(80)
    kept = Statistics(rows, torch.zeros(100, dtype=torch.long), groups)
    assert (means_of(kept) - odd).norm(dim=1).min() > 0.15 * odd.norm()


def test_samples_have_the_mean_and_covariance_of_balanced_classes():
    rows = PIXELS[LABELS < 2][:, 18:24]
    kept = Statistics(rows, LABELS[LABELS < 2])
    torch.manual_seed(0)
    drawn = kept.sample(20_000)
    torch.testing.assert_close(kept.mean, rows.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(drawn.mean(0), rows.mean(0), atol=0.2, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), rows.T.cov(), atol=1.5, rtol=0)


def test_a_record_stays_small_however_many_rows_it_has():
    rows = torch.randn(4000, 1500, generator=torch.Generator().manual_seed(0))
    assert nbytes(Statistics(rows, torch.arange(4000) % 4)) < 4.6e6
