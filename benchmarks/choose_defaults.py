"""Chooses the numbers in `tceem_avalanche/defaults.py`, and checks that each opinion is needed.

It uses validation data alone, and changes one thing at a time. A value should replace the default
if it gains more than the noise, about 0.2 points, or lowers the log loss by 0.02, and loses in
neither. FOLDER and --out are those of `situations.py`.
"""

from collections import defaultdict
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import situations_data as sets
import torch
from common import parser, show
from situations_methods import Ours
from torch.nn import functional as F

from tceem_avalanche import defaults
from tceem_avalanche.inference import mean as answer

CANDIDATES = {
    "PRIOR_SAMPLES": (5, 80),
    "VARIANCE_FLOOR": (0.01, 0.1),
    "CLUSTER_PRIOR": (20, 150),
    "CLUSTER_FREEDOM": (10, 100),
    "CLUSTER_VOLUME": (0.3, 1),
    "CLUSTER_TEMPERATURE": (1, 8),
    "SIZE_POWER": (0, 0.5),
    "IMPUTED_SHARE": (0, 1),
    "CELL_PRIOR": (20, 200),
    "DOMAIN_JITTER": (0, 1),
    "KERNEL_SHARPNESS": (0.3, 1.2),
    "KERNEL_PENALTY": (2e-4, 5e-3),
    "KERNEL_GAIN": (8, 32),
    "GROUP_PRIOR": (3, 30),
}
#: So many cases of each situation are tried on each data set.
CASES = 2


def changes(names: list[str]):
    yield "defaults", patch.object(answer, "OPINIONS", answer.OPINIONS)
    for gone in answer.OPINIONS * ("opinions" in names):
        rest = tuple(opinion for opinion in answer.OPINIONS if opinion is not gone)
        name = getattr(gone, "name", type(gone).__name__)
        yield f"without {name}", patch.object(answer, "OPINIONS", rest)
    for name in filter(CANDIDATES.__contains__, names):
        for value in CANDIDATES[name]:
            yield f"{name} = {value}", patch.object(defaults, name, value)


def validation_cases(folder: Path, cache: Path):
    for name in sets.NAMES:
        data, by_situation = sets.load(name, folder, cache), defaultdict(list)
        for case in sets.cases(data, *sets.split(data, 0, validation=True)):
            by_situation[case.situation].append(case)
        ours = Ours(data)
        for situation in sets.SITUATIONS:
            yield situation, data, ours, by_situation[situation][:CASES]


def measured(data: sets.Data, ours: Ours, case: sets.Case) -> tuple[float, float]:
    """The accuracy in %, as the mean over the domains, and the log loss."""
    found, labels, domains = ours(case), data.labels[case.test], data.domains[case.test]
    right = (found.argmax(1) == labels).float()
    accuracy = mean(float(right[domains == domain].mean()) for domain in domains.unique())
    return 100 * accuracy, float(F.nll_loss(found.clamp_min(1e-4).log(), labels))


if __name__ == "__main__":
    options = parser(__doc__, "situations")
    options.add_argument("folder", type=Path)
    options.add_argument("--only", nargs="+", default=["opinions", *CANDIDATES])
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    groups, rows = list(validation_cases(arguments.folder, arguments.out)), []
    for title, change in changes(arguments.only):
        scores, losses = defaultdict(list), []
        with change:
            for situation, data, ours, cases in groups:
                accuracy, loss = zip(*(measured(data, ours, case) for case in cases), strict=True)
                scores[situation].append(mean(accuracy))
                losses.append(mean(loss))
        accuracies = list(map(mean, scores.values()))
        rows.append([title, *(f"{x:.2f}" for x in (*accuracies, mean(accuracies), mean(losses)))])
        print(*rows[-1], sep="\t", flush=True)
    show("Validation", ["", *sets.SITUATIONS, "Mean accuracy %", "Log loss"], rows)
