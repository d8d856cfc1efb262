"""Each command and its Python twin, on synthetic data and on ten times as much.

A command's time includes starting Python. The twins run in this process, after a first round.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import command, parser, seconds, show
from PIL import Image

import tceem_avalanche as tceem
from tceem_avalanche.verbs.inspecting import facts

#: Two domains to learn, and new data of the first.
PARTS = "a", "b", "new"


def table(path: Path, count: int, random) -> Path:
    """40 columns of numbers with some empty cells, and two of text."""
    frame = pd.DataFrame(random.normal(size=(count, 40)).round(4)).add_prefix("x")
    frame["label"] = np.where(frame.x0 * frame.x1 + frame.x2 > 0, "defect", "ok")
    frame["x3"] = frame.x3.mask(random.random(count) < 0.05)
    frame["shift"] = random.choice(["early", "late", "night"], count)
    frame["tool"] = random.choice([f"tool {n}" for n in range(12)], count)
    frame.to_csv(file := path.with_suffix(".csv"), index=False)
    return file


def images(side: int, ending: str):
    """Smooth noise, with a bright line on each defect."""

    def write(path: Path, count: int, random) -> Path:
        for number in range(count):
            label, pixels = ("ok", "defect")[number % 2], random.integers(160, size=(12, 12, 3))
            pixels[random.integers(12)] += 90 * (label == "defect")
            (path / label).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.astype(np.uint8)).resize((side, side))
            image.save(path / label / f"{number}.{ending}")
        return path

    return write


#: A writer, the smaller number of samples in each part, and the expert.
KINDS = {
    "table": (table, 5000, "auto"),
    "small-images": (images(32, "png"), 1000, "auto"),
    "photos": (images(320, "jpg"), 50, "head"),
    "adapters": (images(320, "jpg"), 50, "adapter"),
}


def commands(folder: Path, a: Path, b: Path, new: Path, expert: str) -> dict[str, float]:
    one, other, both, twin = (folder / name for name in ("one", "other", "both", "twin"))
    times = {"learn": command("learn", one, a, "--expert", expert)}
    command("learn", other, b, "--expert", expert)
    times["combine"] = command("combine", one, other, "--out", both)
    times["predict"] = command("predict", both, new, "--out", folder / "answers.csv")
    times["evaluate"] = command("evaluate", both, new)
    times["threshold"] = command("threshold", one, new, "--false-alarm-rate", 0.2)
    times["inspect"] = command("inspect", both)
    times["export"] = command("export", both)
    times["merge"] = command("merge", shutil.copy(both, twin), "a", "b")
    return times | {"forget": command("forget", shutil.copy(both, twin), "b")}


def twins(folder: Path, a: Path, _: Path, new: Path, expert: str) -> dict[str, float]:
    """On the models that the commands have left."""
    one, load = tceem.ExpertEnsemble(), tceem.ExpertEnsemble.load
    other, both, first, second = map(load, (folder / name for name in ("other", *["both"] * 3)))
    calls = {
        "learn": lambda: tceem.learn(one, a, expert=expert),
        "combine": lambda: tceem.combine(one, other),
        "predict": lambda: tceem.predict(both, new),
        "evaluate": lambda: tceem.evaluate(both, new),
        "threshold": lambda: tceem.threshold(one, new, false_alarm_rate=0.2),
        "inspect": lambda: facts(both),
        "export": lambda: tceem.export_onnx(both, folder / "twin.onnx"),
        "merge": lambda: first.merge(["a", "b"]),
        "forget": lambda: second.forget("b"),
    }
    return {verb: seconds(call) for verb, call in calls.items()}


def measured(kind: str) -> list[list[str]]:
    (write, count, expert), random, columns = KINDS[kind], np.random.default_rng(0), []
    for size in count, 10 * count:
        with tempfile.TemporaryDirectory() as name:
            given = Path(name), *(write(Path(name, part), size, random) for part in PARTS), expert
            columns.append(commands(*given))
            if size == count:
                twins(*given)
            columns.append(twins(*given))
    return [[verb, *(f"{columns[n][verb]:.2f}" for n in (0, 2, 1, 3))] for verb in columns[0]]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    given = options.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(given.threads)
    torch.set_num_threads(given.threads)
    for kind in given.only:
        header = ["Seconds", "Command", "Ten times", "Python", "Ten times"]
        show(f"{kind}: {KINDS[kind][1]:,} samples a domain", header, measured(kind))
