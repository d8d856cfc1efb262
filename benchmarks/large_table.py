"""Time and memory of `learn` on a synthetic table of 100 columns: python large_table.py ROWS."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tceem_avalanche import learn


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def write(file: Path, rows: int) -> None:
    """Four of the columns decide the class, and not linearly."""
    random = np.random.default_rng(0)
    for part in range(rows // 2000):
        frame = pd.DataFrame(random.normal(size=(2000, 100)).round(6)).add_prefix("x")
        frame["label"] = np.sin(2 * frame.x0) + frame.x1 * frame.x2 + frame.x3 / 2 > 0
        frame.to_csv(file, mode="a", header=part == 0, index=False)


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write(folder / "small.csv", 4000)
    learn(folder / "small.model", folder / "small.csv", epochs=1)  # so that all is imported
    write(folder / "table.csv", int(sys.argv[1]))
    before, start = peak_megabytes(), time.process_time()
    print(learn(folder / "table.model", folder / "table.csv"))
    print(f"{time.process_time() - start:.1f} s, {peak_megabytes() - before:.0f} MB")
