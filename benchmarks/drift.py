"""How often `drift` reports drift: on a model's own held-out data, and on data that has moved.

Each table has the columns domain and label. The model learns a random part of all domains but the
last. Batches are drawn from the other rows: from one learned domain, or from all.
With every second seed, a twentieth of a table's numbers are removed first.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tceem_avalanche import ExpertEnsemble, Prediction, drift, learn
from tceem_avalanche.formats.names import natural_order


class Remembering(ExpertEnsemble):
    """Runs the backbone once for an image, however many batches it is drawn into."""

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[int, Prediction] = {}

    def predict(self, inputs: torch.Tensor) -> Prediction:
        keys = [hash(image.numpy().tobytes()) for image in inputs]
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            fields = vars(super().predict(inputs[new])).values()
            for place, row in enumerate(new):
                self.known[keys[row]] = Prediction(*(field[[place]] for field in fields))
        return Prediction.joined([self.known[key] for key in keys])


def rows_of(source: Path) -> pd.DataFrame:
    if source.is_file():
        return pd.read_csv(source)
    files = sorted(source.glob("*/*/*"))
    columns = [(str(file), file.parent.parent.name, file.parent.name) for file in files]
    return pd.DataFrame(columns, columns=["path", "domain", "label"])


def shifted(rows: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """One column of numbers that varies, moved by its standard deviation."""
    spreads = rows.select_dtypes("number").std()
    column = random.choice(spreads.index[spreads > 0])
    return rows.assign(**{column: rows[column] + spreads[column]})


def trial(table: pd.DataFrame, seed: int, arguments: argparse.Namespace):
    """For each batch, what it is and whether it was reported."""
    random, table = np.random.default_rng(seed), table.sample(frac=1, random_state=seed)
    table, is_photos = table.groupby("domain").head(arguments.samples), "path" in table
    if seed % 2:
        numbers = table.select_dtypes("number").drop(columns=["label", "domain"], errors="ignore")
        table = table.assign(**numbers.mask(random.random(numbers.shape) < 0.05))
    *names, last = sorted(set(table.domain), key=natural_order)
    own = table[table.domain != last]
    sizes = own.groupby("domain").domain.transform("size")
    is_learned = own.groupby("domain").cumcount() < np.minimum(sizes // 2, arguments.learned)
    model, held_out = Remembering() if is_photos else ExpertEnsemble(), own[~is_learned]
    for name in names:
        learn(model, own[is_learned & (own.domain == name)], seed=seed, size=arguments.side)
    for size in arguments.sizes:
        for _ in range(arguments.batches):
            one = held_out[held_out.domain == random.choice(names)]
            batches = {
                "held out, one domain": one,
                "held out, all domains": held_out,
                "unseen domain": table[table.domain == last],
            }
            if not is_photos:
                batches["one column + 1 sd"] = shifted(one, random)
            for kind, rows in batches.items():
                rows = rows.sample(min(size, len(rows)), random_state=random)
                found = drift(model, list(rows.path) if is_photos else rows)
                tests = {test: p < 0.05 for test, p in found.p_values.items()}
                yield {"kind": kind, "size": size, "drift": found.has_drifted, **tests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="tables, or domain/class/image")
    parser.add_argument("--seeds", type=int, default=4, help="models for each source")
    parser.add_argument("--batches", type=int, default=5, help="of each kind and size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--learned", type=int, default=600, help="samples of a domain, at most")
    parser.add_argument("--samples", type=int, default=5000, help="used of a domain, at most")
    parser.add_argument("--side", type=int, help="of the images, in pixels")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for source in arguments.sources:
        table = rows_of(source)
        found = [row for seed in range(arguments.seeds) for row in trial(table, seed, arguments)]
        shares = pd.DataFrame(found).groupby(["kind", "size"]).mean()
        print(f"\n{source.name}: % of batches reported\n{(100 * shares).round(1)}", flush=True)


if __name__ == "__main__":
    main()
