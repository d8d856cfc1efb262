"""Peak memory and time for a stream of 10,000 and of 100,000 synthetic photos."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import show
from PIL import Image

from tceem_avalanche import TaskConditionedEnsemble, make_stream
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.experts.architectures import LinearHead
from tceem_avalanche.features.pretrained import Timm


def write_photos(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        place = folder / f"domain-{number % 2}" / f"class-{number // 2 % 2}"
        place.mkdir(parents=True, exist_ok=True)
        small = Image.fromarray(random.integers(0, 256, (6, 6, 3), dtype=np.uint8))
        small.resize((96, 96)).save(place / f"{number}.jpg")


def measure(count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder), count)
        start, benchmark = time.perf_counter(), make_stream(folder, size=96)
        # A tiny backbone, so that the run is about reading images and not about the network.
        backbone = Timm("test_resnet", size=32, pretrained=False)
        strategy = TaskConditionedEnsemble(
            expert=LinearHead(backbone), features=backbone, evaluator=quiet_evaluator()
        )
        strategy.train(benchmark.train_stream)
        strategy.eval(benchmark.test_stream)
        seconds = time.perf_counter() - start
    peak, decoded = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        count * 3 * 96 * 96 * 4,
    )
    return [f"{count:,}", f"{decoded / 1e6:,.0f}", f"{peak / 1e6:,.0f}", f"{seconds:.0f}"]


if __name__ == "__main__":
    rows = []
    for size in 10_000, 100_000:
        with ProcessPoolExecutor(1) as process:
            rows.append(process.submit(measure, size).result())
    show("Memory", ["Images", "MB if decoded", "Peak MB", "Seconds"], rows)
