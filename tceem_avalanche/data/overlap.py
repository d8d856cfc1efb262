"""Noticing that data is largely what a model learned from, without keeping a trace of any row."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_MOST_CELLS = 2**14


def tally(digests: Sequence[int | str]) -> Tensor | None:
    """Each row adds 1 or -1 to one cell, which it shares with others.

    None if rows repeat by chance, as in a table of a few coarse columns.
    """
    if len(hashes := _hashes(digests)) < 0.95 * len(digests):
        return None
    size = min(_MOST_CELLS, max(1, len(hashes) // 2))
    cells, signs = _placed(hashes, size)
    return torch.from_numpy(np.bincount(cells, signs, size).astype(np.int16))


def overlaps(counted: Tensor, digests: Sequence[int | str]) -> bool:
    """Whether a tenth or more of these rows are in the tally, beyond what chance explains."""
    sums = counted.cpu().numpy().astype(float)
    cells, signs = _placed(_hashes(digests), len(sums))
    shared, chance = sums[cells] @ signs, np.linalg.norm(sums[cells])
    return bool(shared > max(0.1 * len(cells), 4.5 * chance))


def _hashes(digests: Sequence[int | str]) -> np.ndarray:
    numbers = [digest if isinstance(digest, int) else int(digest[:16], 16) for digest in digests]
    hashes = np.unique(np.array(numbers, dtype=np.uint64))
    return (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)


def _placed(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    high = (hashes >> np.uint64(32)).astype(np.int64)
    return high // 2 % size, high % 2 * 2.0 - 1
