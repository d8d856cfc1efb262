"""The summary of a table, against the rows and the densities that it stands for."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from tceem_avalanche.formats.tables.cell_values import cell_values, encoded_rows
from tceem_avalanche.formats.tables.table_format import category_code
from tceem_avalanche.readout.histograms import Histograms, Likelihoods


def summary(rows, labels=None):
    labels = torch.zeros(len(rows), dtype=torch.long) if labels is None else labels
    return Histograms(rows, labels, torch.arange(rows.shape[1]), torch.arange(0))


@pytest.mark.parametrize("stretch", [lambda x: x, lambda x: (5 * x).exp()], ids=["plain", "heavy"])
def test_the_likelihood_ratio_is_near_the_true_one_in_any_unit(stretch):
    torch.manual_seed(0)
    parts = [(summary(stretch(torch.randn(4000, 1) + shift)), ["x"]) for shift in (0, 1)]
    points = torch.linspace(-0.5, 1.5, 40)
    found = Likelihoods(parts)([stretch(points[:, None])] * 2).diff()[:, 0]
    expected = norm.logpdf(points, 1) - norm.logpdf(points)
    assert np.abs(found.numpy() - expected).mean() < 0.15


def test_rows_far_beyond_a_records_range_get_no_weight_there():
    rows = torch.randn(300, 1, generator=torch.Generator().manual_seed(0))
    likelihoods = Likelihoods([(summary(rows + shift), ["x"]) for shift in (0, 12)])
    assert likelihoods([rows + 12] * 2).softmax(1)[:, 0].mean() < 0.005


def test_a_constant_and_an_empty_cell_each_tell_two_records_apart():
    rows = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
    tables = [rows.index_fill(1, torch.tensor([1]), value) for value in (0.3, 1.1, torch.nan)]
    likelihoods = Likelihoods([(summary(table), ["x", "y"]) for table in tables])
    for place, table in enumerate(tables):
        assert likelihoods([table] * 3).softmax(1)[:, place].min() > 0.95


@pytest.mark.parametrize("count", [6, 45, 900])
def test_no_group_is_under_five_rows_and_no_lone_value_is_kept(count):
    rows = torch.randn(count + 3, 4, generator=torch.Generator().manual_seed(count))
    kept = summary(rows, (torch.arange(count + 3) < 3).long())
    sizes = kept.counts[:, 0].sum(1)
    assert sizes.min() >= 5 and sizes.sum() == count
    assert not torch.isin(kept.edges, rows).any()


def test_draws_keep_categories_empty_cells_and_quantiles():
    torch.manual_seed(0)
    codes = torch.tensor(np.array([category_code(text) for text in ("a", "b", "")])).float()
    numbers = torch.randn(3000, 1).exp().masked_fill(torch.rand(3000, 1) < 0.25, torch.nan)
    rows, layout = torch.cat([codes.repeat(1000, 1), numbers], 1), torch.tensor([[16], [0]])
    torch.testing.assert_close(
        encoded_rows(cell_values(rows, *layout), *layout), rows, equal_nan=True
    )
    drawn = Histograms(rows, torch.arange(3000) % 2, *layout).sample(4000)
    assert torch.equal(drawn[:, :16].unique(dim=0), codes.unique(dim=0))
    assert float(drawn[:, 16].isnan().float().mean()) == pytest.approx(0.25, abs=0.03)
    assert float(drawn[:, 16].nanmedian()) == pytest.approx(1, abs=0.1)
