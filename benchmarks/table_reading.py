"""Time and memory of reading a synthetic table of 100 columns: python table_reading.py ROWS.

Reading is all that `learn` does before it trains: parsing, roles, kinds, the search for copies, the
fingerprint and the float32 tensor. The peak of memory is measured as Linux allows.
"""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import torch

from tceem_avalanche.formats.fingerprints import Fingerprint
from tceem_avalanche.formats.reading import training_data


def gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


@contextmanager
def measured(title: str) -> Iterator[None]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = gigabytes("VmRSS"), time.process_time()
    yield
    print(f"{title}: {time.process_time() - start:.1f} s, {gigabytes('VmHWM') - before:.2f} GB")


def read(source: Path | pd.DataFrame) -> object:
    (data,) = training_data(source).values()
    known_by = Fingerprint(data, shape := data.own_format(None))
    return known_by.origin, known_by.tallies, data.source(shape, {"False": 0, "True": 1})


torch.set_num_threads(1)
table = pd.DataFrame(np.random.default_rng(0).normal(size=(int(sys.argv[1]), 100)).round(6))
table = table.add_prefix("x").assign(label=lambda t: (t["x0"] > 0).astype(str))
with measured("DataFrame"):
    read(table)
with tempfile.TemporaryDirectory() as folder:
    pyarrow.csv.write_csv(pyarrow.table(table), file := Path(folder, "table.csv"))
    del table
    with measured("CSV"):
        read(file)
    with measured("pandas.read_csv alone"):
        pd.read_csv(file)
