"""Time and memory of reading a synthetic table of 100 columns: python table_reading.py ROWS."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tceem_avalanche.data.reading import training_data


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


with tempfile.TemporaryDirectory() as folder:
    file, random = Path(folder, "table.csv"), np.random.default_rng(0)
    for part in range(int(sys.argv[1]) // 2000):
        frame = pd.DataFrame(random.normal(size=(2000, 100)).round(6)).add_prefix("x")
        frame["label"] = random.integers(5, size=2000)
        frame.to_csv(file, mode="a", header=part == 0, index=False)
    before, start = peak_megabytes(), time.process_time()
    (data,) = training_data(file).values()
    data.source(data.format_for(None), {name: int(name) for name in data.classes})
    print(f"{time.process_time() - start:.1f} s, {peak_megabytes() - before:.0f} MB")
