"""The peak memory of `tceem learn` on one domain of 10,000 and of 100,000 synthetic photos."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from startup import measured

#: The options of learn. Adapters get a thin backbone with random weights, or they would take hours.
CASES = {
    "head": "--expert head",
    "adapter": "--size 80 --selector auto:features=timm/test_vit:pretrained=false "
    "--expert adapter:epochs=1",
}


def write_photos(folder: Path, numbers: range) -> None:
    random = np.random.default_rng(numbers.start)
    for number in numbers:
        (place := folder / f"class-{number % 10}").mkdir(parents=True, exist_ok=True)
        pixels = random.integers(160, size=(10, 10, 3), dtype=np.uint8)
        pixels[number % 10] += 90
        Image.fromarray(pixels).resize((96, 96)).save(place / f"{number}.jpg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--photos", nargs="+", type=int, default=[10_000, 100_000])
    given, written = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as name:
        for count in sorted(given.photos):
            write_photos(Path(name, "photos"), range(written, count))
            written = count
            for case in given.only:
                words = f"-m tceem_avalanche learn {case}-{count} photos {CASES[case]}".split()
                seconds, peak = measured(words, Path(name))
                print(f"{peak:5.0f} MB, {seconds:5.0f} s  {case}, {count:,} photos", flush=True)
