"""Adapters against RanPAC on one backbone, on a part of a folder that two cores can afford.

DATA holds DOMAIN/{train,test}/class/image, or {train,test}/class/image with --experiences.
"""

import tempfile
from pathlib import Path

import pandas as pd
from common import parser, show

from tceem_avalanche.bench import run_experiment

METHODS = "tceem,tceem:expert=head,ranpac:adapt=false,ranpac:epochs=4"


def manifest(data: Path, classes: int, train: int) -> pd.DataFrame:
    """The first `classes` classes, and of each its first `train` training images."""
    rows = []
    for domain in [data] if (data / "test").is_dir() else sorted(data.iterdir()):
        for split, most in ("train", train), ("test", None):
            for folder in sorted((domain / split).iterdir())[:classes]:
                images = sorted(folder.iterdir())[:most]
                rows += [(image.resolve(), folder.name, domain.name, split) for image in images]
    return pd.DataFrame(rows, columns=["path", "label", "domain", "split"])


if __name__ == "__main__":
    options = parser(__doc__, out="photos-adapters")
    options.add_argument("data", type=Path)
    options.add_argument("--classes", type=int, default=30)
    options.add_argument("--train", type=int, default=120, help="images of a class in a domain")
    options.add_argument("--experiences", type=int)
    options.add_argument("--size", type=int, help="the resolution")
    options.add_argument("--device", default="cpu")
    options.add_argument("--methods", default=METHODS)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{given.data.name}.csv")
        manifest(given.data, given.classes, given.train).to_csv(file, index=False)
        found = run_experiment(
            streams=[str(file) + f":experiences={given.experiences}" * bool(given.experiences)],
            methods=given.methods,
            backbone="timm",
            size=given.size,
            device=given.device,
            threads=given.threads,
            out=given.out,
        )
    rows = [
        [r.method, f"{100 * (1 - r.accuracy):.2f}", f"{r.seconds:.0f}"] for r in found.itertuples()
    ]
    show(given.data.name, ["Method", "Error %", "Seconds"], rows)
