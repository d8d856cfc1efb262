"""The page of ``tceem evaluate``: its tables, with a picture where one says more."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from tceem_avalanche.report import evaluation as tables
from tceem_avalanche.report.canvas import legend, look, one_panel, shortened
from tceem_avalanche.report.evaluation_scores import Scores
from tceem_avalanche.report.model_page import Section, Thumbnail, model_page

#: Up to so many classes, the heat map has their names, and a number in each cell.
_NAMED_CLASSES, _NUMBERED_CLASSES = 40, 15
_ROC = "ROC curve of each domain. The dot is where the model operates."
_CONFUSION = "What each class (row) was taken for (column). The colour is the share of the row."
_RELIABILITY = "Accuracy against stated confidence. Below the dotted line, the model is too sure."


def evaluation_page(scores: Scores, images: Sequence[Image.Image] = ()) -> str:
    """The page as HTML. `images` are those of `scores.mistakes`, if the inputs are images."""
    sections = [Section(tables.summary(scores))]
    if scores.normal is not None:
        curves = partial(_roc, scores) if _with_curves(scores) else None
        first, *others = tables.detection(scores)
        sections += [Section(first, curves, _ROC), *map(Section, others)]
    sections += [
        Section(tables.by_class(scores)),
        Section(tables.confusion(scores), partial(_confusion, scores), _CONFUSION),
        Section(tables.calibration(scores), partial(_reliability, scores), _RELIABILITY),
    ]
    if scores.mistakes:
        thumbnails = [
            Thumbnail(
                image,
                [
                    f"{one['label']}, taken for {one['answer']}",
                    f"{100 * one['confidence']:.1f}% sure, in {one['domain']}",
                    one["input"],
                ],
            )
            for image, one in zip(images, scores.mistakes, strict=False)
        ]
        sections.append(Section(tables.mistakes(scores), thumbnails=thumbnails))
    return model_page("Evaluation", sections)


def _with_curves(scores: Scores) -> list[str]:
    """The domains that have both normal samples and alarms."""
    detections = {name: own["detection"] for name, own in scores.domains.items()}
    return [name for name, own in detections.items() if own and own["auroc"] is not None]


def _roc(scores: Scores) -> Figure:
    figure, axes = one_panel("False alarms (%)", "Detected (%)")
    dots = []
    for position, name in enumerate(names := _with_curves(scores)):
        own, style = scores.domains[name]["detection"], look(position)
        assert own is not None
        curve = 100 * np.array([own["roc"]["false_alarms"], own["roc"]["detected"]])
        axes.plot(*curve, color=style["color"], clip_on=False)
        point = 100 * (own["bpcer"] or 0), 100 * (1 - (own["apcer"] or 0))
        dots += axes.plot(*point, **style, ms=8, mec="white", zorder=3, clip_on=False)
    # The square root spreads out the low rates, at which models are run.
    axes.set_xscale("function", functions=(lambda rate: np.sqrt(np.abs(rate)), np.square))
    axes.set(xlim=(0, 100), ylim=(0, 100), xticks=[0, 1, 5, 10, 20, 40, 60, 100])
    legend(figure, dots, names)
    return figure


def _confusion(scores: Scores) -> Figure:
    counts, names = np.array(scores.overall["confusion"]), scores.classes
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    figure = Figure((5.2, 4.4), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, vmin=0, vmax=100, cmap="Blues", interpolation="none")
    figure.colorbar(image, label="% of the class", shrink=0.8)
    axes.set(xlabel="Taken for", ylabel="Class")
    if len(names) <= _NAMED_CLASSES:
        ticks, size = (range(len(names)), list(map(shortened, names))), min(9, 200 / len(names))
        axes.set_xticks(*ticks, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_yticks(*ticks, fontsize=size)
    if len(names) <= _NUMBERED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            colour, size = "w" if shares[row, column] > 60 else "k", min(10, 80 / len(names))
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    return figure


def _reliability(scores: Scores) -> Figure:
    figure, axes = one_panel("Stated confidence (%)", "Accuracy (%)")
    bins = scores.overall["reliability"]
    stated, observed, shares = 100 * np.array([bins["confidence"], bins["accuracy"], bins["share"]])
    bars = axes.bar(np.minimum(stated // 10, 9) * 10 + 5, shares, 9, color="0.85")
    axes.plot([0, 100], [0, 100], color="grey", ls=":")
    (line,) = axes.plot(stated, observed, **look(0), clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100))
    legend(figure, [line, bars], ["Accuracy", "Share of the samples"])
    return figure
