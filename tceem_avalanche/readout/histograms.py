"""A summary that suits tables: groups of like rows, each with a histogram of every column."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from tceem_avalanche import defaults
from tceem_avalanche.data.concealing import LEAST_ROWS, row_marks
from tceem_avalanche.formats.tables.cell_values import cell_values, encoded_rows
from tceem_avalanche.readout.statistics import clusters_of
from tceem_avalanche.state import Component

#: A column is cut at so many quantiles, and around at most so many values that repeat.
_QUANTILES, _MOST_REPEATED = 16, 64
_ROWS_PER_GROUP, _MOST_GROUPS = 40, 32


class Histograms(Component):
    """Only the order of a column's values matters, so heavy tails and outliers do no harm.

    No group has fewer than five different rows. The rows of a smaller class are left out.

    Parameters
    ----------
    rows, labels : encoded rows (n, d) with NaN for an empty cell, and their classes (n,).
    numbers, categories : as for `cell_values`.

    Attributes
    ----------
    edges : (columns, most), padded with inf. Bin b holds the values above b of the edges, and the
        last bin the empty cells. A value that repeats, such as a category, has a bin to itself.
    counts : the rows of each group in each bin, (groups, columns, bins).
    """

    def __init__(self, rows: Tensor, labels: Tensor, numbers: Tensor, categories: Tensor) -> None:
        self.numbers, self.categories = numbers, categories
        values = cell_values(rows.float(), numbers, categories)
        self.edges = pad_sequence(list(map(_edges, values.T)), True, torch.inf)
        bins, width = self.bins(rows), self.edges.shape[1] + 2
        groups = _groups(rows, bins, labels, self)
        cells = bins + width * torch.arange(bins.shape[1])
        counts = [
            cells[own].flatten().bincount(minlength=width * len(self.edges)) for own in groups
        ]
        self.counts = torch.stack(counts).view(len(groups), -1, width).int()

    def bins(self, rows: Tensor) -> Tensor:
        """The bin of each cell, (n, columns)."""
        values = cell_values(rows.to(self.edges.dtype), self.numbers, self.categories)
        if torch.compiler.is_exporting():  # ONNX has no sorted search
            passed = (values[:, :, None] > self.edges).sum(2)
        else:
            passed = torch.searchsorted(self.edges, values.T.contiguous()).T
        return passed.masked_fill(values.isnan(), self.edges.shape[1] + 1)

    @property
    def shares(self) -> Tensor:
        """Of all the rows, in each bin, (columns, bins)."""
        return F.normalize(self.counts.sum(0).float(), p=1)

    def sample(self, count: int) -> Tensor:
        """Made-up encoded rows. Each takes a group, and then its cells independently."""
        groups = torch.multinomial(self.counts[:, 0].sum(1).float(), count, replacement=True)
        values = []
        for edges, counts in zip(self.edges, self.counts.unbind(1), strict=True):
            bins, finite = (
                torch.multinomial(counts[groups].float(), 1)[:, 0],
                edges[edges.isfinite()],
            )
            ends = F.pad(finite, (0, 1)) if not len(finite) else finite
            low, high = (ends[(bins - step).clamp(0, len(ends) - 1)] for step in (1, 0))
            low = low.nextafter(low + torch.inf).minimum(high.where(bins < len(ends), torch.inf))
            drawn = low.lerp(high.maximum(low), torch.rand_like(low))
            values.append(drawn.where(bins <= len(edges), torch.nan))
        return encoded_rows(torch.stack(values, 1), self.numbers, self.categories)


class Likelihoods(Component):
    """How well each record's `Histograms` explain a row, on one scale for all records.

    Records cut a column at different places. So a bin's share of a group is divided by its share
    of all records' rows, which makes the result independent of the cuts and of the column's unit.

    Parameters
    ----------
    parts : the histograms, and for each of their columns a key that is equal for one column.
    """

    def __init__(self, parts: Sequence[tuple[Histograms, Sequence[object]]]) -> None:
        marginals: dict[object, list[tuple[np.ndarray, np.ndarray]]] = {}
        for part, keys in parts:
            for key, *pair in zip(keys, part.edges.cpu(), part.shares.cpu(), strict=True):
                marginals.setdefault(key, []).append((pair[0].numpy(), pair[1].numpy()))
        self.parts, self.tables, self.offsets = [part for part, _ in parts], [], []
        for part, keys in parts:
            pooled = [
                np.sort([_rebinned(*other, edges) for other in marginals[key]], 0).mean(0)
                for key, edges in zip(keys, part.edges.cpu().numpy(), strict=True)
            ]
            sizes = part.counts[:, 0].sum(1).float()
            reference = sizes.new_tensor(np.array(pooled)) + 1e-6
            # A group leans on its record, and the record on all records, where they have no row.
            own = (sizes.sum() * part.shares + reference) / (sizes.sum() + 1)
            prior = defaults.GROUP_PRIOR
            shares = (part.counts + prior * own) / (sizes + prior)[:, None, None]
            self.tables.append((shares / reference).log().flatten(1).T.contiguous())
            self.offsets.append((sizes / sizes.sum()).log())

    def __call__(self, rows: Sequence[Tensor]) -> Tensor:
        """Log-likelihoods (n, parts), from the `rows` in the format of each part."""
        found = []
        for part, table, offset, own in zip(
            self.parts, self.tables, self.offsets, rows, strict=True
        ):
            bins = part.bins(own)
            cells = bins + part.counts.shape[2] * torch.arange(bins.shape[1], device=bins.device)
            if torch.compiler.is_exporting():
                sums = table[cells].sum(1)
            else:
                sums = F.embedding_bag(cells, table, mode="sum")
            found.append((sums + offset).logsumexp(1))
        return torch.stack(found, 1)


def _edges(column: Tensor) -> Tensor:
    """Halfway between two values, or around one that five rows share. No lone value is kept."""
    values, counts = column[~column.isnan()].unique(return_counts=True)
    often = counts.argsort(descending=True, stable=True)[:_MOST_REPEATED]
    repeated = values[often[counts[often] >= max(LEAST_ROWS, len(column) // 1000)]]
    total, ends = int(counts.sum()), counts.cumsum(0)
    pieces = min(_QUANTILES, total // LEAST_ROWS)
    below = torch.searchsorted(ends, torch.arange(1, max(1, pieces)) * total // max(1, pieces))
    below = below[below < len(values) - 1]
    just_under = repeated.nextafter(repeated - torch.inf)
    cuts = torch.cat([(values[below] + values[below + 1]) / 2, just_under, repeated]).unique()
    # One more on each side, or the outermost bins would explain any value however far.
    ends = torch.cat([2 * cuts[:1] - cuts[-1:], 2 * cuts[-1:] - cuts[:1]])
    return F.pad(torch.cat([cuts, ends]).unique(), (0, 1), value=torch.inf)


def _groups(rows: Tensor, bins: Tensor, labels: Tensor, summary: Histograms) -> list[Tensor]:
    """Each class's rows, split by k-means on the numbers' ranks and the categories' bits."""
    count, generator = len(summary.numbers), torch.Generator().manual_seed(0)
    places = rows.float() / 8  # two categories then lie about as far apart as two ranks can
    ranks = bins[:, :count].float()
    places[:, summary.numbers] = (ranks - ranks.mean(0)) / (ranks.std(0, correction=0) + 1e-6) / 3
    identities, groups = row_marks(places) + row_marks(rows.nan_to_num().asinh()), []
    classes = sorted((torch.where(labels == c)[0] for c in labels.unique()), key=lambda m: m[0])
    for members in classes:
        if len(identities[members].unique()) >= LEAST_ROWS:
            most = min(_MOST_GROUPS, len(members) // _ROWS_PER_GROUP)
            groups += clusters_of(places, members, identities, most, generator)
    return groups or [torch.arange(len(rows))]


def _rebinned(edges: np.ndarray, shares: np.ndarray, new_edges: np.ndarray) -> np.ndarray:
    """A histogram's `shares` in the bins of `new_edges`, spread evenly inside each finite bin."""
    given, finite = shares[:-1].sum(), np.isfinite(edges)
    below = np.full(len(new_edges), given / 2, dtype=float)
    if finite.any():
        sums = shares[: finite.sum()].cumsum(dtype=float)
        below = np.interp(new_edges, edges[finite], sums, left=0, right=given)
    below[np.isinf(new_edges)] = given
    return np.append(np.diff(below, prepend=0, append=given).clip(min=0), shares[-1])
