"""`tceem learn` and `tceem predict` on photos, against a plain timm loop that only embeds them.

Each is a process of its own, start-up included. DATA holds DOMAIN/class/image.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import parser, show

from tceem_avalanche.features.pretrained import DEFAULT_BACKBONE, DEFAULT_SIZE

#: Options of learn, and variables. The last makes oneDNN act as on an older processor.
PATHS = {
    "default": ([], {}),
    "float32": (["--selector", "auto:features=timm:precision=fp32"], {}),
    "AVX2 only": ([], {"ONEDNN_MAX_CPU_ISA": "AVX2"}),
}
PLAIN = f"""
import csv, sys, timm, torch
from PIL import Image

model = timm.create_model("{DEFAULT_BACKBONE}", True, num_classes=0, img_size={DEFAULT_SIZE}).eval()
config = timm.data.resolve_model_data_config(model) | {{"input_size": {DEFAULT_SIZE}}}
transform = timm.data.create_transform(**config)
paths = [row["path"] for row in csv.DictReader(open(sys.argv[1]))]
with torch.inference_mode():
    for start in range(0, len(paths), 32):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 32]]
        model(torch.stack(list(map(transform, images))))
"""


def listed(data: Path) -> pd.DataFrame:
    rows = [(path.resolve(), path.parent.name, path.parents[1].name) for path in data.glob("*/*/*")]
    return pd.DataFrame(sorted(rows), columns=["path", "label", "domain"])


def timed(*words, **environment: str) -> tuple[float, float]:
    """Seconds by the clock, and of the processor."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, *map(str, words)]
    subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path)
    options.add_argument("--photos", type=int, default=1000)
    given = options.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(given.threads)
    photos = listed(given.data).sample(given.photos, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        photos.to_csv(file := f"{folder}/a.csv", index=False)
        times = {"plain loop": timed("-c", PLAIN, file)}
        for number, (path, (more, environment)) in enumerate(PATHS.items()):
            model = f"{folder}/model{number}"
            for verb, own in ("learn", more), ("predict", []):
                words = "-m", "tceem_avalanche", verb, model, file, *own
                times[f"{verb}, {path}"] = timed(*words, **environment)
    clock, processor = times["plain loop"]
    cells = [
        [name, f"{wall:.1f}", f"{wall / clock:.2f}", f"{cpu:.1f}", f"{cpu / processor:.2f}"]
        for name, (wall, cpu) in times.items()
    ]
    show(f"{given.photos} photos", ["Work", "Seconds", "Ratio", "CPU seconds", "Ratio"], cells)
