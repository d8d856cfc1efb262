"""The paper's Table 5 beside our runs, its ablations, our controls, and its Figures 3 and 4."""

import numpy as np
import torch
from common import load, parser, show
from embedding import tsne_figure

from tceem_avalanche import Samples
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.features.tuned import FineTuned
from tceem_avalanche.report.canvas import style
from tceem_avalanche.report.error_figures import membership
from tceem_avalanche.report.tables import accuracy_cell, by_stream, mean
from tceem_avalanche.results.store import Store
from tceem_avalanche.seeding import seeded

FROZEN = ":features.epochs=0"
#: The row's name, the paper's accuracy (quoted) and our method.
ROWS = [
    ("Fine-Tuned", "63.20", "naive"),
    ("Full-Retrain", "98.59", "joint"),
    ("EWC", "58.85", "ewc"),
    ("Online EWC", "57.33", "online-ewc"),
    ("SI", "64.76", "si"),
    ("KFAC", "67.86", None),
    ("MAS", "68.57", "mas"),
    ("LwF", "71.02", "lwf"),
    ("OWM", "87.46", None),
    ("NCL", "91.48", None),
    ("BiC", "77.75", "bic"),
    ("ER", "85.69", "replay"),
    ("GDumb", "88.51", "gdumb"),
    ("RM", "92.65", None),
    ("DGR", "95.74", "generative-replay"),
    ("GEM", "96.16", "gem"),
    ("RtF", "97.31", None),
    ("ARI", "98.91", None),
    ("CN-DPM", "93.23", None),
    ("Equal Membership", "84.20", "tceem:equal"),
    ("Manual Membership", "98.66", "tceem:oracle"),
    ("Pre-trained ViT-DM", "81.34", f"tceem:fe-lof{FROZEN}"),
    ("FE-DM", "94.32", "tceem:fe-lof"),
    ("FE-DM, Mahalanobis", "97.03", "tceem:fe-mahalanobis"),
    *((f"Task {task + 1} expert alone", "", f"tceem:single:task={task}") for task in range(5)),
    ("A-GEM", "", "agem"),
    ("DER++", "", "der"),
    ("Cumulative", "", "cumulative"),
    ("SLDA on pixels", "", "slda"),
]
CONTROLS = [
    "tceem:features=pixels",
    "replay:features=auto",
    "slda:features=auto",
    "replay:bytes=35400000",
]
EXTRACTORS = [
    f"tceem:fe-{name}{state}" for name in ("lof", "mahalanobis") for state in (FROZEN, "")
]
FUSIONS = {"calibrated": "", **{n: f":fusion={n}" for n in ("paper", "softmax", "hard", "top-k")}}
ABLATION = [extractor + fusion for extractor in EXTRACTORS for fusion in FUSIONS.values()]
METHODS = list(dict.fromkeys([*ABLATION, *(row[2] for row in ROWS if row[2]), *CONTROLS]))


def draw_tsne(arguments) -> None:
    stream = load("split-mnist", arguments.data_dir)
    features: dict[str, list[torch.Tensor]] = {
        "Untrained": [],
        "Tuned, each task by its own extractor": [],
    }
    with seeded(0):
        frozen = FineTuned().prepare(stream.train["0-1"].samples("cpu"))
        for name, source in stream.train.items():
            shown = Samples(stream.test[name].inputs[:200])
            extractors = frozen, frozen.for_task(source.samples("cpu"))
            for parts, extractor in zip(features.values(), extractors, strict=True):
                parts.append(shown.features_of(extractor))
    joined = {title: torch.cat(parts) for title, parts in features.items()}
    figure = tsne_figure(joined, np.repeat(range(5), 200), list(stream.train))
    figure.savefig(arguments.out / "tsne.png", dpi=100)


def main() -> None:
    arguments = parser(__doc__, "table5", seeds=1).parse_args()
    run_experiment(streams="split-mnist", methods=METHODS, report=False, **vars(arguments))
    runs = by_stream(Store(arguments.out).current())["split-mnist"]
    runs = {name: [r for r in own if r["seed"] < arguments.seeds] for name, own in runs.items()}
    rows = [
        [name, method or "", paper, accuracy_cell(runs[method]) if method else ""]
        for name, paper, method in ROWS
    ]
    show("Table 5", ["Row", "Method", "Paper (quoted)", "Ours"], rows)
    rows = [
        [
            name,
            f"{100 * mean(runs[name], 'routing_error'):.2f}",
            *(accuracy_cell(runs[name + fusion]) for fusion in FUSIONS.values()),
        ]
        for name in EXTRACTORS
    ]
    show("Untrained against tuned extractor", ["Method", "Routing error", *FUSIONS], rows)
    rows = [
        [n, accuracy_cell(runs[n]), f"{mean(runs[n], 'retained_bytes') / 1e6:.1f}"]
        for n in CONTROLS
    ]
    show("Controls", ["Method", "Accuracy", "Retained MB"], rows)
    with style():
        shown = {
            f"fe-lof, {rule}": runs["tceem:fe-lof" + FUSIONS[rule]]
            for rule in ("paper", "softmax", "calibrated")
        }
        membership(shown).savefig(arguments.out / "membership.png", dpi=110)
    draw_tsne(arguments)


if __name__ == "__main__":
    main()
