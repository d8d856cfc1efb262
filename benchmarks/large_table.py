"""Time and memory of `learn` and of boosted trees, on a synthetic table of 100 columns.

Run it as ``python large_table.py ROWS``. Each method gets the DataFrame in a process of its own.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from common import show
from tables import ours, scored, trees
from threadpoolctl import threadpool_limits


def table(rows: int, seed: int) -> pd.DataFrame:
    """Four of the columns decide the class, and not linearly."""
    numbers = np.random.default_rng(seed).normal(size=(100, rows)).T
    frame = pd.DataFrame(numbers, columns=[f"x{n}" for n in range(100)], copy=False)
    frame["label"] = np.where(np.sin(2 * frame.x0) + frame.x1 * frame.x2 > frame.x3 / 2, "a", "b")
    return frame


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measured(method, rows: int) -> list[str]:
    threadpool_limits(1)
    test = table(5000, 1)
    inputs = test.drop(columns="label")
    method(test[:300], inputs[:9])  # so that all is imported
    train = table(rows, 0)
    before = peak_bytes()
    found, seconds = method(train, inputs)
    copies = (peak_bytes() - before) / train.memory_usage().sum()
    return [
        method.__name__,
        f"{scored(found, test.label)[0]:.1f}",
        f"{seconds:.1f}",
        f"{copies:.1f}",
    ]


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = list(pool.map(measured, [ours, trees], [int(sys.argv[1])] * 2))
    header = ["Method", "Accuracy %", "Processor seconds", "Further memory, over the table's"]
    show("A large table", header, rows)
