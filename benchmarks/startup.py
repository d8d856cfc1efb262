"""Start-up time against `import torch`, and peak memory on awkward inputs. The data is synthetic.

Each command runs in a process of its own. Times are CPU seconds, the least of several runs.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tceem_avalanche

PREDICTIONS = [
    "predict images.model images/0/0.png",
    "predict table.model row.csv",
    "predict photos.model images/0/0.png",
]
MISTAKES = [
    "learn new.model missing",
    "learn new.model images --selector lofty",
    "learn new.model images --expert mpl",
    "learn new.model images --backbone timm/resnet81",
    "learn new.model images --classes a,b",
    "predict missing.model images",
    "predict images.model missing",
    "predict images.model images --min-confidence 80",
    "predict table.model row.csv --out row.csv",
    "evaluate table.model missing.csv",
    "threshold table.model table.csv --false-alarm-rate 2",
    "inspect missing.model",
    "forget missing.model a",
    "merge missing.model a b",
    "combine table.model missing.model --out both.model",
    "export missing.model",
    "bench --stream split-mnits",
    "bench missing.toml",
    "bench --seeds 0",
    "bench --expert mpl",
    "bench --methods repaly",
    "report missing",
    "check-selector lofty",
    "learn new.model images --selector lof:neighbours=3",
]
LARGE = [
    "predict images.model large/0/RGB.png",
    "predict images.model large/0/RGBA.png",
    "predict images.model large/1/I;16.png",
    "predict photos.model large/0/RGB.png",
    "learn images.model large",
    "learn classes.model classes",
    "predict classes.model classes",
]


def write_data(folder: Path, large: bool) -> None:
    import numpy as np
    import pandas as pd
    from PIL import Image

    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1000, 20))).add_prefix("x")
    table[:1].to_csv(folder / "row.csv", index=False)
    table.assign(label=table["x0"] > 0).to_csv(folder / "table.csv", index=False)
    for name, classes, count in ("images", 2, 50), ("classes", 1000 * large, 6), ("large", 2, 5):
        for label in range(classes):
            (place := folder / name / str(label)).mkdir(parents=True)
            pattern = random.integers(200, size=(16, 16, 3), dtype=np.uint8)
            for number in range(count):
                noise = random.integers(56, size=pattern.shape, dtype=np.uint8)
                Image.fromarray(pattern + noise).save(place / f"{number}.png")
    if large:
        for label, mode in (0, "RGB"), (0, "RGBA"), (1, "I;16"):
            noise = Image.frombytes(mode, (100, 80), random.bytes(32_000))
            image = noise.resize((10_000, 8_000), Image.Resampling.NEAREST)
            image.save(folder / f"large/{label}/{mode}.png", compress_level=1)


def measured(words: list[str], folder: Path, fails: bool = False) -> tuple[float, float]:
    """CPU seconds and peak MB."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if bool(status) != fails:
            raise SystemExit(f"{' '.join(words)} ended with {status}:\n{log.read()}")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main(folder: Path, parts: list[str], repeats: int) -> None:
    def tceem(command: str, fails: bool = False) -> tuple[float, float]:
        return measured(["-m", "tceem_avalanche", *command.split()], folder, fails)

    compileall.compile_dir(tceem_avalanche.__path__[0], quiet=2)  # as an installer does
    with ProcessPoolExecutor(1) as process:  # a child's peak would start from this process's
        process.submit(write_data, folder, "memory" in parts).result()
    tceem("learn images.model images")
    tceem("learn table.model table.csv")
    tceem("learn photos.model images --backbone timm")
    torch, base = min(measured(["-c", "import torch"], folder) for _ in range(repeats))
    print(f"import torch: {torch:.2f} s, {base:.0f} MB")
    for command in PREDICTIONS * ("predictions" in parts) + MISTAKES * ("mistakes" in parts):
        seconds = min(tceem(command, command in MISTAKES)[0] for _ in range(repeats))
        print(f"{seconds / torch:5.2f} of that  tceem {command}", flush=True)
    for command in LARGE * ("memory" in parts):
        seconds, peak = tceem(command)
        print(f"{peak:5.0f} MB, {seconds:5.1f} s  tceem {command}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["predictions", "mistakes", "memory"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.parts, options.repeats)
