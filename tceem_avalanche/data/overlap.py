"""Noticing that data is largely what a model learned from, without keeping a trace of any row."""

import numpy as np
import torch
from torch import Tensor

_MOST_CELLS = 2**14


def tally(digests: np.ndarray) -> Tensor | None:
    """Each row adds 1 or -1 to one cell, which it shares with others.

    None if rows repeat by chance, as in a table of a few coarse columns.
    """
    if len(hashes := _hashes(digests)) < 0.95 * len(digests):
        return None
    size = min(_MOST_CELLS, max(1, len(hashes) // 2))
    cells, signs = _placed(hashes, size)
    return torch.from_numpy(np.bincount(cells, signs, size).astype(np.int16))


def overlaps(counted: Tensor, digests: np.ndarray) -> bool:
    """Whether these rows and the tally's share a tenth of either, beyond what chance explains."""
    sums = counted.cpu().numpy().astype(float)
    cells, signs = _placed(_hashes(digests), len(sums))
    shared, chance = sums[cells] @ signs, np.linalg.norm(sums[cells])
    tallied = sums @ sums  # about the number of its rows
    return bool(shared > max(0.1 * min(len(cells), tallied), 4.5 * chance))


def _hashes(digests: np.ndarray) -> np.ndarray:
    """The distinct ones of 64-bit numbers or of hexadecimal digests, with their bits mixed."""
    if digests.dtype != np.uint64:
        digests = np.array([int(digest[:16], 16) for digest in digests], dtype=np.uint64)
    hashes = np.unique(digests)
    return (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)


def _placed(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    high = (hashes >> np.uint64(32)).astype(np.int64)
    return high // 2 % size, high % 2 * 2.0 - 1
