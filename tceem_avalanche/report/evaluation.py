"""The tables and the page of ``tceem evaluate``, from the figures as they go into its JSON."""

from typing import Any

from jinja2 import Environment, PackageLoader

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


def evaluation_tables(result: dict[str, Any]) -> list[Table]:
    parts = [
        (name + " (training data)" * (name in result["trained_on"]), own)
        for name, own in result["domains"].items()
    ]
    parts += [("All", result["overall"])] * (len(parts) > 1)
    tables = [_summary(result, parts), _classes(result, parts), _confusion(result)]
    if result["alarm"] is not None:
        tables.insert(1, _detection(result, parts))
    bins = zip(*result["overall"]["reliability"].values(), strict=True)
    header = ["Stated confidence %", "Accuracy %", "Share of samples %"]
    note = "ECE is the mean gap between stated confidence and accuracy."
    return [*tables, Table("Calibration", header, [list(map(_cell, b)) for b in bins], [note], ())]


def evaluation_page(result: dict[str, Any]) -> str:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("evaluation.html.jinja").render(
        tables=evaluation_tables(result)
    )


def _summary(result: dict[str, Any], parts: list[tuple[str, Any]]) -> Table:
    shown = dict(_SHARES)
    if not result["overall"]["rejected"]:
        del shown["accuracy_when_answered"]
    rows = [[name, str(own["samples"]), *(_cell(own[key]) for key in shown)] for name, own in parts]
    level, notes = result["unfamiliar_below"], []
    if result["overall"]["unfamiliar"] is not None:
        notes.append(f"Up to {100 * level:g}% of the samples of a learned domain are unfamiliar.")
        for name, own in result["domains"].items():
            # Well past the level, and past what chance gives in a small sample.
            if own["unfamiliar"] > 2 * level + 3 * (level / own["samples"]) ** 0.5:
                notes.append(f"{name} has far more, so learn it as a new domain or top it up.")
    if result["trained_on"]:
        notes.append("Figures on training data say nothing about new data. Keep some back to test.")
    if unknown := result["unknown_classes"]:
        notes.append(
            f"The model does not know {', '.join(unknown)}, whose samples count as errors."
        )
    notes += [f"Left out: {count} ({reason})." for reason, count in result["left_out"].items()]
    return Table("By domain", ["Domain", "Samples", *shown.values()], rows, notes)


def _detection(result: dict[str, Any], parts: list[tuple[str, Any]]) -> Table:
    shown = dict(_RATES)
    if all(own["detection"]["apcer_worst"] == own["detection"]["apcer"] for _, own in parts):
        del shown["apcer_worst"]  # it differs only between named types of attack
    rows = [[name, *(_cell(own["detection"][key]) for key in shown)] for name, own in parts]
    fdr = result["overall"]["detection"]["fdr"]
    notes = [
        "ACER is the mean of false alarms and misses, and EER their rate where they are equal.",
        f"TDR is the share detected at {100 * fdr:g}% false alarms.",
    ]
    if few := [name for name, own in parts if not own["detection"]["resolved"]]:
        notes.append(
            f"In {', '.join(few)}, samples are too few for that, so TDR allows no false alarm."
        )
    return Table(f"Detecting {result['alarm']}, in %", ["Domain", *shown.values()], rows, notes)


def _classes(result: dict[str, Any], parts: list[tuple[str, Any]]) -> Table:
    rows = [
        [
            name,
            str(own["samples"]),
            _cell(own["precision"]),
            *(_cell(p["classes"][name]["accuracy"]) for _, p in parts),
        ]
        for name, own in result["overall"]["classes"].items()
    ]
    return Table(
        "Accuracy by class, in %", ["Class", "Samples", "Precision", *(n for n, _ in parts)], rows
    )


def _confusion(result: dict[str, Any]) -> Table:
    names, matrix = result["classes"], result["overall"]["confusion"]
    if len(names) <= _MOST_CLASSES:
        rows = [[name, *map(str, row)] for name, row in zip(names, matrix, strict=True)]
        return Table("Confusion", ["Class", *(f"as {name}" for name in names)], rows)
    mistakes = [
        (n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j
    ]
    rows = [
        [names[i], names[j], str(n)] for n, i, j in sorted(mistakes, reverse=True)[:_MOST_CLASSES]
    ]
    note = "The JSON has the whole confusion matrix."
    return Table("Commonest mistakes", ["Class", "Taken for", "Samples"], rows, [note], (0, 1))


def _cell(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"
