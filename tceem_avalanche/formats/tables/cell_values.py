"""A table's encoded rows as one number for each cell, as trees and histograms read them."""

import torch
from torch import Tensor

from tceem_avalanche.formats.tables.column_kinds import CATEGORY
from tceem_avalanche.formats.tables.table_format import CATEGORY_WIDTH, TableFormat

_POWERS = 2.0 ** torch.arange(CATEGORY_WIDTH)


def column_starts(table: TableFormat) -> tuple[Tensor, Tensor]:
    """Where the numbers stand in an encoded row, and where each category's bits begin."""
    is_category = torch.tensor([spec["kind"] == CATEGORY for spec in table.columns])
    widths = torch.where(is_category, CATEGORY_WIDTH, 1)
    starts = widths.cumsum(0) - widths
    return starts[~is_category], starts[is_category]


def cell_values(rows: Tensor, numbers: Tensor, categories: Tensor) -> Tensor:
    """(n, columns): the numbers, then a whole number for each category, which is 0 if empty."""
    if not len(categories):
        return rows
    bits = rows[:, categories[:, None] + torch.arange(CATEGORY_WIDTH, device=rows.device)]
    return torch.cat([rows[:, numbers], bits @ _POWERS.to(rows)], 1)


def encoded_rows(values: Tensor, numbers: Tensor, categories: Tensor) -> Tensor:
    """The inverse of `cell_values`."""
    codes = values[:, len(numbers) :, None].round()
    bits = ((codes + _POWERS.sum()) / 2 // _POWERS.to(values) % 2 * 2 - 1) * (codes != 0)
    rows = values.new_empty(len(values), len(numbers) + CATEGORY_WIDTH * len(categories))
    rows[:, numbers] = values[:, : len(numbers)]
    rows[:, categories[:, None] + torch.arange(CATEGORY_WIDTH, device=rows.device)] = bits
    return rows
