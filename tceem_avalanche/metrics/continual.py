"""Metrics of the accuracy matrix R, where R[i, j] is on task j after learning task i."""

import numpy as np
from numpy.typing import ArrayLike


def backward_transfer(matrix: ArrayLike) -> float:
    """The mean of R[last, j] - R[j, j] over all tasks but the last; NaN with one task."""
    accuracy = np.asarray(matrix, dtype=float)
    changes = (accuracy[-1] - accuracy.diagonal())[:-1]
    return float(changes.mean()) if len(changes) else np.nan


def forward_transfer(matrix: ArrayLike, chance: float) -> float:
    """The mean of R[j - 1, j] - chance over all tasks but the first; NaN with one task."""
    ahead = np.asarray(matrix, dtype=float).diagonal(1)
    return float(ahead.mean() - chance) if len(ahead) else np.nan
