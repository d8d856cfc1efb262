"""Synthetic images written to disk in the layouts of LivDet-Iris."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from tceem_avalanche.data.synthetic_iris import BONA_FIDE, SENSORS, Sensor, draw, mixed_kinds

_FOLDERS = {BONA_FIDE: "Live", "print": "Print", "textured lens": "Pattern", "display": "Display"}


def write_livdet_layouts(root: Path, count: int = 1000, seed: int = 0) -> None:
    """Fill `root` with `count` images per split, for trying the loaders without the real data.

    It gets ``first``, the four subsets under ``2017``, and under ``2020`` the second-task sets
    ``same-sensor``, ``other-sensor`` and ``post-mortem`` and the manifest ``test.csv``.
    """
    random = np.random.default_rng(seed)
    a, b, c, d, e = SENSORS.values()

    def write(
        folder: str, sensor: Sensor, name: Callable[[int, str], str], kinds: list[str]
    ) -> None:
        for number, (image, kind) in enumerate(
            zip(draw(sensor, kinds, random), kinds, strict=True)
        ):
            file = root / folder / name(number, kind)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(file)

    def by_type(suffix: str, case: Callable[[str], str] = str) -> Callable[[int, str], str]:
        return lambda number, kind: f"{case(_FOLDERS[kind])}/{number}{suffix}"

    def warsaw(number: int, kind: str) -> str:
        return f"{number:04}_{'REAL' if kind == BONA_FIDE else 'PRNT'}_L_1.png"

    mixed = mixed_kinds(count)
    prints = [kind if kind == BONA_FIDE else "print" for kind in mixed]
    lenses = [kind if kind == BONA_FIDE else "textured lens" for kind in mixed]
    for split in "train", "test":
        write(f"first/{split}", a, by_type(".png"), mixed)
        write(f"2017/Clarkson/{split.title()}", b, by_type(".JPG"), mixed)
        write(f"2017/IIITD_WVU/{split}", d, by_type(".bmp"), mixed)
    for split in "train", "test-known", "test-unknown":
        # The unknown test sets come from a sensor that has drifted.
        drift = 0.05 * (split == "test-unknown")
        write(f"2017/Warsaw/{split}", c._replace(haze=drift), warsaw, prints)
        write(
            f"2017/NotreDame/{split}",
            e._replace(gain=e.gain - drift),
            by_type(".tiff", str.lower),
            lenses,
        )
    write("2020/same-sensor", a, by_type(".png"), mixed)
    write("2020/other-sensor", c, by_type(".png"), mixed)
    write("2020/post-mortem", b, lambda number, _: f"{number}.png", ["print"] * count)
    rows = ["ImgPath,Label"]
    for folder, sensor in ("a", a), ("c", c):
        write(f"2020/test/{folder}", sensor._replace(gain=0.82), lambda n, _: f"{n}.png", mixed)
        labels = ("Live" if kind == BONA_FIDE else "Spoof" for kind in mixed)
        rows += [f"test/{folder}/{number}.png,{label}" for number, label in enumerate(labels)]
    (root / "2020/test.csv").write_text("\n".join(rows) + "\n")
