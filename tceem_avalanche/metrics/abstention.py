"""Metrics of a `confidence` (n,) against whether each answer was `correct` (n,)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tceem_avalanche.errors import TceemError

Floats = NDArray[np.float64]


def reliability(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 15
) -> tuple[Floats, Floats, Floats]:
    """Mean confidence, accuracy and share of inputs in each equal-width bin that is not empty."""
    values = np.asarray(confidence, dtype=float)
    index = np.minimum((values * bins).astype(int), bins - 1)
    counts = np.bincount(index)
    filled = counts > 0
    stated = np.bincount(index, values)[filled] / counts[filled]
    observed = np.bincount(index, np.asarray(correct, dtype=float))[filled] / counts[filled]
    return stated, observed, counts[filled] / len(values)


def expected_calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = 15) -> float:
    stated, observed, share = reliability(confidence, correct, bins)
    return float(np.abs(stated - observed) @ share)


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats]:
    """Coverage k/n and the error among the k most confident answers, for every k.

    Answers that tie share their errors evenly, so that the order of the inputs has no effect.
    """
    _, group, counts = np.unique(-np.asarray(confidence), return_inverse=True, return_counts=True)
    wrong = np.bincount(group, 1 - np.asarray(correct, dtype=float)) / counts
    answered = np.arange(1, len(group) + 1)
    return answered / len(group), np.repeat(wrong, counts).cumsum() / answered


def area_under_risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> float:
    return float(risk_coverage(confidence, correct)[1].mean())


def kalai_score(correct: ArrayLike, abstained: ArrayLike, t: float) -> float:
    """The mean of +1 for a right answer, 0 for "don't know" and -t / (1 - t) for a wrong one."""
    if not 0 <= t < 1:
        raise TceemError(f"The level t must be at least 0 and below 1, not {t}.")
    points = np.where(np.asarray(correct), 1, -t / (1 - t))
    return float(np.where(np.asarray(abstained), 0, points).mean())
