"""Growing a `Forest` with scikit-learn's histogram boosting."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tceem_avalanche.data.concealing import LEAST_ROWS
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.forest import Forest
from tceem_avalanche.formats.tables.cell_values import cell_values, column_starts
from tceem_avalanche.formats.tables.table_format import TableFormat

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

#: scikit-learn has bins for this many values of a column.
_MOST_CATEGORIES = 255
#: The rows in a leaf, as in scikit-learn. A small table's leaves may go down to `LEAST_ROWS`.
_LEAF_ROWS = 20


def grown(samples: Samples, held_out: Samples | None = None, **settings: Any) -> Forest:
    """Trees on `samples`, which stop growing when the loss on `held_out` no longer falls.

    `settings` are those of scikit-learn's `HistGradientBoostingClassifier`.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    classes, targets = samples.labels.cpu().unique(return_inverse=True)
    forest, rows = Forest(len(classes)), samples.as_given.inputs.cpu().flatten(1).float()
    if samples.table:
        forest.numbers, forest.categories = column_starts(TableFormat(**samples.table))
    else:
        forest.numbers, forest.categories = torch.arange(rows.shape[1]), torch.arange(0)
    if len(forest.categories):
        codes = cell_values(rows, forest.numbers, forest.categories)[:, len(forest.numbers) :]
        known = [_ranked(column, targets) for column in codes.T]
        forest.known = pad_sequence(known, batch_first=True, padding_value=0.5)
        forest.ranks = torch.arange(1.0, 1 + forest.known.shape[1])
    cells = forest.cells(rows)
    # scikit-learn cannot bin a column that is empty throughout.
    (used,) = torch.where(~cells.isnan().all(0))
    if len(classes) < 2 or len(samples) < 2 * LEAST_ROWS or not len(used):
        forest.offsets = targets.bincount().log()
        return forest.to(samples.device)

    def taken(cells: Tensor) -> np.ndarray:
        return (cells if len(used) == cells.shape[1] else cells[:, used]).numpy()

    validation = {}
    if held_out is not None and len(held_out):
        validation = {
            "X_val": taken(forest.cells(held_out.as_given.inputs.cpu().flatten(1))),
            "y_val": torch.searchsorted(classes, held_out.labels.cpu()).numpy(),
            "sample_weight_val": _weights(held_out),
        }
    model = HistGradientBoostingClassifier(
        min_samples_leaf=min(_LEAF_ROWS, max(LEAST_ROWS, len(samples) // _LEAF_ROWS)),
        early_stopping=bool(validation),
        random_state=int(torch.randint(2**31, ())),
        **settings,
    )
    model.fit(taken(cells), targets.numpy(), sample_weight=_weights(samples), **validation)
    _copy_trees(model, forest, used.numpy(), cells.shape[1])
    return forest.to(samples.device)


def _weights(samples: Samples) -> np.ndarray | None:
    weights = samples.weights
    return None if weights is None else (weights / weights.mean()).cpu().numpy()


def _ranked(codes: Tensor, targets: Tensor) -> Tensor:
    """A column's frequent categories, ordered so that those with like classes are neighbours.

    For two classes, the best split of the categories is then a threshold (Fisher, 1958).
    """
    known, members, counts = codes.unique(return_inverse=True, return_counts=True)
    table = torch.zeros(len(known), int(targets.max()) + 1)
    table.index_put_((members, targets), torch.ones(()), accumulate=True)
    kept = counts.argsort(descending=True, stable=True)[:_MOST_CATEGORIES]
    kept = kept[counts[kept] >= LEAST_ROWS]
    if not len(kept):
        return torch.tensor([0.5])  # which is no category's value
    overall = table.sum(0) / len(codes)
    gaps = (table[kept] + LEAST_ROWS * overall) / (counts[kept, None] + LEAST_ROWS) - overall
    direction = torch.linalg.eigh((gaps.T * counts[kept]) @ gaps).eigenvectors[:, -1]
    return known[kept[(gaps @ direction).argsort(stable=True)]]


def _copy_trees(
    model: HistGradientBoostingClassifier, forest: Forest, used: np.ndarray, width: int
) -> None:
    """scikit-learn has no public way to its trees. A test compares the two's answers."""
    rounds = model._predictors
    if len(model.validation_score_):  # the rounds after the best are dropped
        rounds = rounds[: max(1, int(model.validation_score_.argmax()))]
    trees = [tree.nodes for one in rounds for tree in one]
    sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
    roots, is_leaf = np.cumsum([0, *sizes[:-1]]), nodes["is_leaf"].astype(bool)
    children = np.stack([nodes["left"], nodes["right"]], 1) + roots.repeat(sizes)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Rounded down, so that single precision splits the values as double precision does.
    exact = nodes["num_threshold"].clip(max=np.finfo(np.float32).max)
    rounded = exact.astype(np.float32)
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    is_empty_high = nodes["missing_go_to_left"] == 0
    forest.roots = torch.from_numpy(roots).view(len(rounds), -1)
    forest.steps = torch.zeros(int(nodes["depth"].max()))
    forest.columns = torch.from_numpy(used[nodes["feature_idx"]] + width * is_empty_high)
    forest.thresholds, forest.next_nodes = (
        torch.from_numpy(rounded),
        torch.tensor(children).flatten(),
    )
    forest.values = torch.tensor(nodes["value"] * is_leaf).float()
    forest.offsets[-model._baseline_prediction.size :] = torch.tensor(model._baseline_prediction[0])
