"""The tables of ``tceem evaluate``."""

from collections.abc import Iterable, Mapping

from tceem_avalanche.report.evaluation_scores import Scores
from tceem_avalanche.report.formats import Table

_SHARES = {
    "accuracy": "Accuracy %",
    "balanced_accuracy": "Balanced %",
    "ece": "ECE %",
    "rejected": "Rejected %",
    "accuracy_when_answered": "Accuracy of the rest %",
    "unfamiliar": "Unfamiliar %",
}
_RATES = {
    "auroc": "AUROC",
    "bpcer": "False alarms (BPCER)",
    "apcer": "Missed (APCER)",
    "apcer_worst": "Worst APCER",
    "acer": "ACER",
    "eer": "EER",
    "tdr": "TDR",
}
#: With more classes than this, the commonest mistakes stand in for the confusion matrix.
_MOST_CLASSES = 25


def evaluation_tables(scores: Scores) -> list[Table]:
    """The tables that the command prints."""
    tables = [summary(scores), *detection(scores), by_class(scores)]
    return [*tables, confusion(scores), calibration(scores)]


def summary(scores: Scores) -> Table:
    """A row of figures for each domain, and notes on what they do not show."""
    shown = dict(_SHARES)
    if not scores.overall["rejected"]:
        del shown["accuracy_when_answered"]
    rows = [[name, str(own["samples"]), *_cells(own, shown)] for name, own in scores.parts]
    level, notes = scores.unfamiliar_below, []
    if scores.overall["unfamiliar"] is not None:
        notes.append(f"Up to {100 * level:g}% of the samples of a learned domain are unfamiliar.")
        for name, own in scores.domains.items():
            # Well past the level, and past what chance gives in a small sample.
            if (own["unfamiliar"] or 0) > 2 * level + 3 * (level / own["samples"]) ** 0.5:
                notes.append(f"{name} has far more, so learn it as a new domain or top it up.")
    if scores.trained_on:
        notes.append("Figures on training data say nothing about new data. Keep some back to test.")
    if unknown := scores.unknown_classes:
        notes.append(
            f"The model does not know {', '.join(unknown)}, whose samples count as errors."
        )
    notes += [f"Left out: {count} ({reason})." for reason, count in scores.left_out.items()]
    return Table("By domain", ["Domain", "Samples", *shown.values()], rows, notes)


def detection(scores: Scores) -> list[Table]:
    """If a class is the normal one: the rates, and the misses of each kind if there are several."""
    if (overall := scores.overall["detection"]) is None:
        return []
    parts = [(name, own["detection"]) for name, own in scores.parts if own["detection"]]
    shown, kinds = dict(_RATES), list(overall["apcer_by_type"])
    if len(kinds) < 2:
        del shown["apcer_worst"]
    notes = [
        "ACER is the mean of false alarms and misses, and EER their rate where they are equal.",
        f"TDR is the share detected at {100 * overall['fdr']:g}% false alarms.",
    ]
    if few := [name for name, own in parts if not own["resolved"]]:
        notes.append(
            f"In {', '.join(few)}, samples are too few for that, so TDR allows no false alarm."
        )
    title = f"Detecting {scores.alarm or f'anything but {scores.normal}'}, in %"
    rows = [[name, *_cells(own, shown)] for name, own in parts]
    tables = [Table(title, ["Domain", *shown.values()], rows, notes)]
    if len(kinds) > 1:
        rows = [[k, *(percent(own["apcer_by_type"].get(k)) for _, own in parts)] for k in kinds]
        header = ["Kind", *(name for name, _ in parts)]
        tables.append(Table(f"Taken for {scores.normal}, in %", header, rows))
    return tables


def by_class(scores: Scores) -> Table:
    """Each class's precision, and the share of it that is found in each domain."""
    rows = [
        [
            name,
            str(own["samples"]),
            percent(own["precision"]),
            *(percent(part["classes"][name]["accuracy"]) for _, part in scores.parts),
        ]
        for name, own in scores.overall["classes"].items()
    ]
    header = ["Class", "Samples", "Precision", *(name for name, _ in scores.parts)]
    return Table("Accuracy by class, in %", header, rows)


def confusion(scores: Scores) -> Table:
    """The confusion matrix or, with many classes, its largest cells off the diagonal."""
    names, matrix = scores.classes, scores.overall["confusion"]
    if len(names) <= _MOST_CLASSES:
        rows = [[name, *map(str, row)] for name, row in zip(names, matrix, strict=True)]
        return Table("Confusion", ["Class", *(f"as {name}" for name in names)], rows)
    pairs = [(n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
    rows = [[names[i], names[j], str(n)] for n, i, j in sorted(pairs, reverse=True)[:_MOST_CLASSES]]
    note = "The JSON has the whole confusion matrix."
    return Table("Commonest mistakes", ["Class", "Taken for", "Samples"], rows, [note], (0, 1))


def calibration(scores: Scores) -> Table:
    """Stated confidence against accuracy."""
    own = scores.overall["reliability"]
    bins = zip(own["confidence"], own["accuracy"], own["share"], strict=True)
    header = ["Stated confidence %", "Accuracy %", "Share of samples %"]
    note = "ECE is the mean gap between stated confidence and accuracy."
    return Table("Calibration", header, [list(map(percent, one)) for one in bins], [note], ())


def mistakes(scores: Scores) -> Table:
    """The wrong answers of which the model was surest."""
    rows = [
        [one["input"], one["domain"], one["label"], one["answer"], percent(one["confidence"])]
        for one in scores.mistakes
    ]
    header = ["Input", "Domain", "Class", "Taken for", "Confidence %"]
    return Table("The most confident errors", header, rows, text_columns=(0, 1, 2, 3))


def percent(share: object) -> str:
    """A share as a cell, which is empty for None."""
    return f"{100 * share:.1f}" if isinstance(share, int | float) else ""


def _cells(figures: Mapping[str, object], keys: Iterable[str]) -> list[str]:
    return [percent(figures[key]) for key in keys]
