"""Intervals and tests over seeds."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats


def half_interval(values: Sequence[float]) -> float | None:
    """Half the width of Student's 95% interval for the mean; None for one value."""
    if len(values) < 2:
        return None
    return float(stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)


def paired_p_value(first: Mapping[int, float], second: Mapping[int, float]) -> float | None:
    """The two-sided paired t-test over the seeds that both have; None where it is undefined."""
    differences = np.array([first[seed] - second[seed] for seed in first.keys() & second.keys()])
    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return None
    return float(stats.ttest_1samp(differences, 0).pvalue)
