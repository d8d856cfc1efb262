"""The default against RanPAC and an SVM, where domains are whole, small, incomplete or unseen.

FOLDER holds office-caltech/ and solar-cells/ (domain/class/image), gas-drift.csv and numerals/
(SCRIPT-SPLIT.npz). Photo features and each method's scores are kept under --out, so a second run
computes only what is missing.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import situations_data as sets
import situations_methods as methods
import torch
from common import parser, show
from situations_data import SITUATIONS, Case, Data
from torch import Tensor

#: The situations in which each method runs.
METHODS = {
    "default": (*SITUATIONS, "partial", "three parts"),
    "subspace + calibrated": SITUATIONS,
    "direct": ("whole",),
    "RanPAC": SITUATIONS,
    "SVM": SITUATIONS,
    "logistic": ("5 a class",),
}


def method(name: str, data: Data) -> Callable[[Case], Tensor]:
    if name == "default":
        return methods.Ours(data)
    if name == "subspace + calibrated":
        return methods.Ours(data, selector="subspace", fusion="calibrated")
    if name == "direct":
        return methods.Ours(data, fusion="direct")
    rivals = {"RanPAC": methods.ranpac, "SVM": methods.svm, "logistic": methods.logistic}
    return partial(rivals[name], data)


def answers(name: str, data: Data, seed: int, validation: bool) -> pd.DataFrame:
    """A row for each test sample of each case."""
    train, test = sets.split(data, seed, validation)
    answer, tables = method(name, data), []
    for number, case in enumerate(
        [*sets.cases(data, train, test), Case("three parts", train, test)]
    ):
        if case.situation not in METHODS[name]:
            continue
        confidence, found = answer(case).max(1)
        labels, domains = data.labels[case.test], data.domains[case.test]
        shown = [data.labels[rows] + 10_000 * domain for domain, rows in case.train.items()]
        columns = {
            "domain": domains,
            "right": found == labels,
            "confidence": confidence,
            "shown": torch.isin(labels + 10_000 * domains, torch.cat(shown)),
        }
        table = pd.DataFrame({key: value.float() for key, value in columns.items()})
        tables.append(table.assign(method=name, seed=seed, case=number, situation=case.situation))
    return pd.concat(tables)


def accuracy(rows: pd.DataFrame) -> float:
    """The mean over the cases of the mean over their tested domains, in %."""
    by_domain = rows.groupby(["seed", "case", "domain"])["right"].mean()
    return 100 * by_domain.groupby(["seed", "case"]).mean().mean()


def calibration_error(rows: pd.DataFrame) -> float:
    """In 15 bins, over the test samples of all cases."""
    gaps = (rows["confidence"] - rows["right"]).groupby((rows["confidence"] * 15).clip(0, 14) // 1)
    return gaps.sum().abs().sum() / len(rows)


def sure_and_wrong(rows: pd.DataFrame) -> float:
    """Of the samples of a class that their domain never showed, in %."""
    rows = rows[rows["shown"] == 0]
    return 100 * ((rows["right"] == 0) & (rows["confidence"] >= 0.99)).mean()


def partial_cost(rows: pd.DataFrame) -> str:
    """The change in a domain's accuracy once it shows half its classes: the mean and the worst."""
    by_case = 100 * rows.groupby(["situation", "case", "domain"])["right"].mean()
    change = by_case["partial"].sub(by_case["unseen"].droplevel("case"), level="domain")
    return f"{change.mean():+.1f} / {change.min():+.1f}"


def report(table: pd.DataFrame) -> None:
    names, groups = table["data"].unique(), dict(iter(table.groupby(["method", "situation"])))

    def rows(measure: Callable, pairs: list[tuple[str, str]], digits: int = 1) -> Iterator[list]:
        for pair in filter(groups.__contains__, pairs):
            values = [measure(groups[pair][groups[pair]["data"] == name]) for name in names]
            figures = [*values, sum(values) / len(values)]
            yield [*pair[::-1], *(f"{value:.{digits}f}" for value in figures)]

    header = ["Situation", "Method", *names, "Mean"]
    everything = [(name, situation) for situation in METHODS["default"] for name in METHODS]
    show("Accuracy %", header, list(rows(accuracy, everything)))
    ours = [pair for pair in everything if pair[0] in ("default", "subspace + calibrated")]
    show("ECE", header, list(rows(calibration_error, ours, 3)))
    own = table[table["method"] == "default"]
    changes = [partial_cost(rows) for _, rows in own.groupby("data", sort=False)]
    show("Partial against unseen, mean / worst", list(names), [changes] * bool(changes))
    lacking = [pair for pair in ours if pair[1] in ("half", "partial")]
    show("Never shown, and wrong at 0.99, %", header, list(rows(sure_and_wrong, lacking)))


if __name__ == "__main__":
    options = parser(__doc__, "situations", seeds=3)
    options.add_argument("folder", type=Path)
    options.add_argument("--sets", nargs="+", default=sets.NAMES, choices=sets.NAMES)
    options.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    options.add_argument("--validation", action="store_true", help="use no test sample")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    arguments.out.mkdir(parents=True, exist_ok=True)
    tables, part = [], "validation" if arguments.validation else "test"
    for seed in range(arguments.seeds):
        for set_name in arguments.sets:
            data = sets.load(set_name, arguments.folder, arguments.out)
            for name in arguments.methods:
                file = arguments.out / f"{set_name} {part} {seed} {name}.csv.gz"
                if not file.exists():
                    answers(name, data, seed, arguments.validation).to_csv(file, index=False)
                tables.append(pd.read_csv(file).assign(data=set_name))
    report(pd.concat(tables))
