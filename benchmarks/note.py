"""Experiments 0 to 9 of Schulz's note, with its figures (quoted) beside ours."""

import json
from collections.abc import Iterator

import numpy as np
import torch
from common import parser, show
from note_harness import Harness, synthetic

from tceem_avalanche import metrics
from tceem_avalanche.data.source import Source
from tceem_avalanche.streams.catalogue import data_folder
from tceem_avalanche.streams.standard import read_mnist, scaled

#: What is measured, the note's figure if it gives one, and ours.
Rows = Iterator[tuple[str, float | None, float]]


def calibration(h: Harness) -> Rows:
    """0. Calibration of the experts"""
    quoted = {"raw": (0.633, 0.011, 0.697, 0.822, 0.34), "pca": (0.786, 0.023, 0.646, 0.908, 0.69)}
    for space, (accuracy, own_ece, mixed_ece, auroc, share) in quoted.items():
        arm = h.arm(space, "msp")
        confidence, chosen = h.expert_probabilities(arm).max(2)
        correct = chosen + 2 * torch.arange(5) == h.labels[:, None]
        own, ece = h.tasks[:, None] == torch.arange(5), metrics.expected_calibration_error
        yield f"MSP accuracy, {space}", accuracy, arm.accuracy
        yield f"ECE on own inputs, {space}", own_ece, ece(confidence[own], correct[own])
        yield (
            f"ECE on mixed inputs, {space}",
            mixed_ece,
            ece(confidence.flatten(), correct.flatten()),
        )
        yield f"Task AUROC, {space}", auroc, metrics.task_auroc(arm.prediction.scores, h.tasks)
        yield (
            f"Own share of confidences over 0.95, {space}",
            share,
            own[confidence >= 0.95].double().mean(),
        )
    yield "ε, raw", 0.367, h.arm("raw", "msp").error
    yield "ε with a shared temperature", 0.368, h.arm("raw", "msp:calibration=temperature").error
    yield "ε with isotonic maps", 0.336, h.arm("raw", "msp:calibration=isotonic").error


def statistical(h: Harness) -> Rows:
    """1. Statistical selectors on PCA features"""
    for name, accuracy, error in (
        ("ncm", 0.857, 0.131),
        ("fecam", 0.892, 0.095),
        ("ranpac", 0.926, 0.067),
    ):
        yield f"{name} accuracy, direct", accuracy, h.arm("pca", name, "direct").accuracy
        yield f"{name} accuracy, by the experts", None, h.arm("pca", name).accuracy
        yield f"{name} ε", error, h.arm("pca", name).error
    for name, error in ("msp", 0.071), ("ncm", 0.039), ("ranpac", 0.016):
        by_tasks = metrics.routing_error_by_tasks(h.arm("pca", name).prediction.scores, h.tasks)
        yield f"{name} ε with 2 tasks", error, by_tasks[2]


def abstention(h: Harness) -> Rows:
    """2. Abstention on PCA features"""
    for name, (area, risk, *kalai) in {
        "msp": (0.098, 0.123, 0.354, 0.114),
        "fecam": (0.025, 0.023, 0.680, 0.545),
    }.items():
        arm = h.arm("pca", name)
        margin, correct = arm.prediction.margin, arm.correct
        yield f"{name} AURC by margin", area, metrics.area_under_risk_coverage(margin, correct)
        yield (
            f"{name} risk at 70% coverage",
            risk,
            np.interp(0.7, *metrics.risk_coverage(margin, correct)),
        )
        for t, score in zip((0.75, 0.9), kalai, strict=True):
            abstained = arm.prediction.confidence < t
            yield (
                f"{name} Kalai score at t = {t}",
                score,
                metrics.kalai_score(correct, abstained, t),
            )
    for name in "fecam", "relative-mahalanobis":
        arm = h.arm("pca", name)
        area = metrics.area_under_risk_coverage(arm.prediction.scores.amax(1), arm.correct)
        yield f"{name} AURC by top score", None, area


def scales(h: Harness) -> Rows:
    """3. Accuracy with the experts put on one scale, raw"""
    for name, plain, affine in (
        ("msp", 0.633, 0.585),
        ("max-logit", 0.619, 0.673),
        ("energy", 0.618, 0.673),
    ):
        yield name, plain, h.arm("raw", name).accuracy
        for size, quoted in (20, None), (200, affine):
            arm = h.arm("raw", f"{name}:calibration=affine:buffer={size}")
            yield f"{name}, affine on {size} per task", quoted, arm.accuracy
        yield (
            f"{name}, percentile rank",
            None,
            h.arm("raw", f"{name}:calibration=percentile").accuracy,
        )


def not_mine(h: Harness) -> Rows:
    """4. A "not mine" output, raw"""
    for size, accuracy, error in (10, 0.733, 0.264), (50, 0.847, 0.149), (100, 0.871, 0.124):
        arm = h.arm("raw", "not-mine", objective=f"not-mine:buffer={size}")
        yield f"Accuracy, {size} per task", accuracy, arm.accuracy
        yield f"ε, {size} per task", error, arm.error
    yield (
        "ε post hoc, 100 per task",
        0.303,
        h.arm("raw", "not-mine", objective="not-mine:post_hoc=true").error,
    )


def gamblers(h: Harness) -> Rows:
    """5. Deep Gamblers, raw"""
    own = h.tasks[:, None] == torch.arange(5)
    for t, error, on_own, on_others in (
        (0.5, 0.359, 0, 0),
        (0.75, 0.564, 0.18, 0.20),
        (0.9, 0.739, 0.76, None),
    ):
        arm = h.arm("raw", "msp", objective=f"gamblers:t={t}")
        abstains = (h.expert_probabilities(arm).argmax(2) == 2).double()
        yield f"ε at t = {t}", error, arm.error
        yield f"Abstains on own inputs at t = {t}", on_own, abstains[own].mean()
        yield f"Abstains on other inputs at t = {t}", on_others, abstains[~own].mean()


def negatives(h: Harness) -> Rows:
    """6. Accuracy with self-made negatives"""
    for space, shifted, by_msp in ("raw", 0.760, 0.769), ("pca", 0.816, 0.826):
        yield (
            f"Shifted class, {space}",
            shifted,
            h.arm(space, "not-mine", objective="self-negatives").accuracy,
        )
        yield (
            f"Shifted class read by MSP, {space}",
            by_msp,
            h.arm(space, "msp", objective="self-negatives").accuracy,
        )
    yield "Outlier exposure, raw", 0.656, h.arm("raw", "msp", objective="outlier-exposure").accuracy


def reconstruction(h: Harness) -> Rows:
    """7. Accuracy of per-task reconstruction"""
    for space, plain, normalised in ("raw", 0.915, 0.866), ("pca", 0.888, 0.802):
        yield f"Plain, {space}", plain, h.arm(space, "reconstruction").accuracy
        yield (
            f"Normalised, {space}",
            normalised,
            h.arm(space, "reconstruction:normalise=true").accuracy,
        )


def groups(h: Harness) -> Rows:
    """8. ε by group size, PCA"""
    quoted = {
        "fecam": (0.095, 0.044, 0.011, 0.002, 0, 0),
        "msp": (0.213, 0.133, 0.052, 0.012, 0.002, 0),
    }
    generator, each = torch.Generator().manual_seed(h.seed), len(h.tasks) // 5
    place = torch.cat([torch.randperm(each, generator=generator) for _ in range(5)])
    for name, errors in quoted.items():
        for power, error in enumerate(errors):
            together = h.tasks * each + place // 2**power
            scores = h.arm("pca", name).ensemble.predict(h.inputs, groups=together).scores
            yield f"{name}, groups of {2**power}", error, metrics.routing_error(scores, h.tasks)


def confusion(h: Harness) -> Rows:
    """9. The structure of the confusions, MSP"""
    cases = {
        "raw": (h, 0.687, 0.367, 0.488, 0.471),
        "synthetic": (Harness(synthetic(h.seed), h.seed), 0.20, 0.551, 0.878, 0.871),
    }
    for name, (harness, variation, error, homogeneous, heterogeneous) in cases.items():
        arm = harness.arm("raw", "msp")
        wins = metrics.wrong_win_matrix(arm.prediction.scores, harness.tasks)
        pairs, models = wins[~np.eye(len(wins), dtype=bool)], metrics.independence_models(wins)
        yield f"Variation of the pairwise rates, {name}", variation, pairs.std() / pairs.mean()
        yield f"ε measured, {name}", error, arm.error
        yield f"ε by one common rate, {name}", homogeneous, models[0]
        yield f"ε by each pair's rate, {name}", heterogeneous, models[1]


def default(h: Harness) -> Rows:
    """Our `subspace` selector, against the note's best"""
    arm = h.arm("default", "subspace", "calibrated")
    yield "Accuracy", 0.926, arm.accuracy
    yield "ε", 0.067, arm.error
    yield (
        "Kalai score at t = 0.9",
        0.545,
        metrics.kalai_score(arm.correct, arm.prediction.confidence < 0.9, 0.9),
    )


EXPERIMENTS = [
    calibration,
    statistical,
    abstention,
    scales,
    not_mine,
    gamblers,
    negatives,
    reconstruction,
    groups,
    confusion,
    default,
]


def main() -> None:
    options = parser(__doc__, "note", seeds=5)
    options.add_argument("--resume", action="store_true", help="keep the seeds stored in --out")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    padded = read_mnist(data_folder(arguments.data_dir))[0]
    mnist = Source(scaled(padded)[:, :, 2:-2, 2:-2], padded.labels)
    arguments.out.mkdir(parents=True, exist_ok=True)
    files = [arguments.out / f"seed-{seed}.json" for seed in range(arguments.seeds)]
    for seed, file in enumerate(files):
        if not (arguments.resume and file.exists()):
            harness = Harness(mnist, seed)
            rows = [
                [(name, note, float(ours)) for name, note, ours in run(harness)]
                for run in EXPERIMENTS
            ]
            file.write_text(json.dumps(rows))
    results = [json.loads(file.read_text()) for file in files]
    for experiment, *seeds in zip(EXPERIMENTS, *results, strict=True):
        rows = []
        for same in zip(*seeds, strict=True):
            (name, note, _), values = same[0], [row[2] for row in same]
            rows.append(
                [
                    name,
                    "" if note is None else f"{note:.3f}",
                    f"{np.mean(values):.3f} ± {np.std(values):.3f}",
                ]
            )
        show(experiment.__doc__, ["", "Note (quoted)", "Ours"], rows)


if __name__ == "__main__":
    main()
