"""Boosted trees as plain arrays, which need neither pickle nor scikit-learn to answer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.formats.tables.cell_values import cell_values

#: So many pairs of a row and a tree stay in the processor's cache.
_PAIRS = 2**17


class Forest(nn.Module):
    """From a table's encoded rows, with NaN for an empty cell, to logits.

    The nodes of all trees are numbered together. A row at node i goes on to `next_nodes[2 i]` if
    its cell in `columns[i]` is at most `thresholds[i]`, and else to the entry after that. A leaf
    leads to itself. A column past the last is a copy, in which an empty cell is high and not low.
    """

    #: The arguments of `cell_values`.
    numbers: Tensor
    categories: Tensor
    #: For each category column, (columns, most): the known values, and the rank of each.
    known: Tensor
    ranks: Tensor
    #: The first node of each tree, (rounds, outputs), and an entry for each step to a leaf.
    roots: Tensor
    steps: Tensor
    columns: Tensor
    thresholds: Tensor
    next_nodes: Tensor
    values: Tensor
    #: The logits before any tree, (outputs,). With two classes the trees have one output.
    offsets: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            self.register_buffer(name, torch.zeros(0))
        self.offsets = torch.zeros(outputs)

    def forward(self, rows: Tensor) -> Tensor:
        if not self.roots.numel():
            return self.offsets.expand(rows.shape[0], -1)
        cells = self.cells(rows)
        both = torch.cat([cells.where(~cells.isnan(), side) for side in (-torch.inf, torch.inf)], 1)
        # All pairs of a row and a tree lie along one axis, which keeps an exported graph short.
        count, trees = rows.shape[0], self.roots.numel()
        starts = torch.arange(count, device=rows.device)[:, None] * both.shape[1]
        starts, both = starts.expand(-1, trees).flatten(), both.flatten()
        nodes = self.roots.flatten().repeat(count)
        for _ in range(len(self.steps)):
            cell = both.index_select(0, starts + self.columns.index_select(0, nodes))
            is_right = cell > self.thresholds.index_select(0, nodes)
            nodes = self.next_nodes.index_select(0, nodes + nodes + is_right)
        sums = self.values.index_select(0, nodes).view(count, *self.roots.shape).sum(1)
        return self.offsets + nn.functional.pad(sums, (len(self.offsets) - sums.shape[1], 0))

    def cells(self, rows: Tensor) -> Tensor:
        """(n, columns): the numbers, then each category's rank, which is NaN for an unknown one."""
        values = cell_values(rows.to(self.offsets.dtype), self.numbers, self.categories)
        if not len(self.categories):
            return values
        matches = values[:, len(self.numbers) :, None] == self.known
        ranks = (matches * self.ranks).sum(2)
        return torch.cat([values[:, : len(self.numbers)], ranks.where(ranks > 0, torch.nan)], 1)

    def read_samples(self, samples: Samples) -> Tensor:
        size = max(16, _PAIRS // max(1, self.roots.numel()))
        return samples.as_given.map(self, size)

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        for name in self._buffers:  # their sizes are known only now
            if (stored := state.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(stored))
        super()._load_from_state_dict(state, prefix, *rest)
