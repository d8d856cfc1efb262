"""Scoring a model on labelled data."""

import json
import math
from collections.abc import Sequence
from dataclasses import InitVar, asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche import metrics
from tceem_avalanche.ensemble.operating_point import log_odds
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import (
    EVALUATION_JSON,
    EVALUATION_PAGE,
    FilePath,
    require_writable,
    writing_text,
)
from tceem_avalanche.formats.reading import evaluation_data
from tceem_avalanche.report.evaluation import evaluation_page, evaluation_tables
from tceem_avalanche.report.formats import to_markdown
from tceem_avalanche.verbs.answers import Answers, alarm_class
from tceem_avalanche.verbs.files import Model, as_data, opened, paths_among

#: An input counts as unfamiliar below this familiarity, as up to this share of known ones do.
UNFAMILIAR = 0.05
_DETECTION = "auroc", "eer", "tdr", "fdr", "resolved"


@dataclass
class Evaluation:
    """Shares lie between 0 and 1, and are None where the data cannot give them."""

    #: The figures of all samples together, and of each domain of the data.
    overall: dict[str, Any]
    domains: dict[str, dict[str, Any]]
    #: The model's classes, then any that only the data has: the order of each confusion matrix.
    classes: list[str]
    unknown_classes: list[str]
    #: For two classes, the one that is detected.
    alarm: str | None
    unfamiliar_below: float
    #: By reason, the samples that were not scored because the training part has their like.
    left_out: dict[str, int]
    #: The domains whose samples the model was trained on, so that their figures flatter it.
    trained_on: list[str]
    #: The files that were read, which no report may replace.
    inputs: InitVar[Sequence[Path]] = ()

    def __post_init__(self, inputs: Sequence[Path]) -> None:
        self._inputs = inputs

    @property
    def accuracy(self) -> float:
        return self.overall["accuracy"]

    def __str__(self) -> str:
        return "\n".join(map(to_markdown, evaluation_tables(asdict(self))))

    def write_json(self, path: FilePath, *, force: bool = False) -> None:
        """Write the figures. `path` may be an earlier such file; another only with `force`."""
        require_writable(Path(path), EVALUATION_JSON, self._inputs, force)
        with writing_text(Path(path)) as file:
            json.dump(asdict(self), file, indent=1, allow_nan=False)

    def write_html(self, path: FilePath, *, force: bool = False) -> None:
        """Write the page. `path` may be an earlier such page; another file only with `force`."""
        require_writable(Path(path), EVALUATION_PAGE, self._inputs, force)
        with writing_text(Path(path)) as file:
            file.write(evaluation_page(asdict(self)))


def evaluate(
    model: Model,
    data: Any,
    labels: Any = None,
    *,
    domain: str | None = None,
    alarm: str | None = None,
    min_confidence: float = 0.0,
    min_margin: float = 0.0,
    min_familiarity: float = 0.0,
) -> Evaluation:
    """Score `model` on the test part of `data`, or on all of it if it has no split.

    `data` and `labels` are as for `learn`. The three levels are those of
    `ExpertEnsemble.predict`. `alarm` is the one of two classes to detect.
    """
    tested, left_out = evaluation_data(as_data(data, labels), domain)
    ensemble = opened(model)
    if alarm is not None and ensemble.num_classes != 2:
        raise TceemError(f"An alarm needs a model of two classes, not {ensemble.num_classes}.")
    answers = Answers.of(
        ensemble,
        tested,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
    )
    known, number = max(ensemble.num_classes, len(ensemble.class_names)), None
    if len(answers.classes) == ensemble.num_classes == 2:
        number = 1 if (named := alarm_class(ensemble, alarm)) is None else named
    elif alarm is not None:
        raise TceemError(
            f"An alarm needs data of the model's two classes, but it has {answers.classes[2]!r}."
        )
    images = [r.path for part in tested.values() for r in getattr(part.inputs, "records", ())]
    parts = {name: answers.domain == place for place, name in enumerate(answers.domains)}
    return Evaluation(
        overall=_figures(answers, answers.domain >= 0, number),
        domains={name: _figures(answers, rows, number) for name, rows in parts.items()},
        classes=answers.classes,
        unknown_classes=answers.classes[known:],
        alarm=None if number is None else answers.classes[number],
        unfamiliar_below=UNFAMILIAR,
        left_out=left_out,
        trained_on=answers.learned,
        inputs=paths_among(model, data, *images),
    )


def _figures(answers: Answers, rows: Tensor, alarm: int | None) -> dict[str, Any]:
    found, count = answers.found, len(answers.classes)
    truth, labels, confidence = answers.truth[rows], found.labels[rows], found.confidence[rows]
    correct, familiarity = truth == labels, found.familiarity[rows]
    confusion = torch.bincount(truth * count + labels, minlength=count**2).view(count, count)
    by_class = {
        name: {
            "samples": int(confusion[number].sum()),
            "accuracy": _share(correct[truth == number]),
            "precision": _share(correct[labels == number]),
        }
        for number, name in enumerate(answers.classes)
    }
    recalls = [own["accuracy"] for own in by_class.values() if own["samples"]]
    stated, observed, shares = metrics.reliability(confidence, correct, bins=10)
    return {
        "samples": len(truth),
        "accuracy": _share(correct),
        "balanced_accuracy": float(np.mean(recalls)),  # type: ignore[arg-type]
        "ece": metrics.expected_calibration_error(confidence, correct),
        "rejected": _share(found.abstained[rows]),
        "accuracy_when_answered": _share(correct[~found.abstained[rows]]),
        "unfamiliar": None if familiarity.isnan().any() else _share(familiarity < UNFAMILIAR),
        "classes": by_class,
        "confusion": confusion.tolist(),
        "reliability": {
            "confidence": stated.tolist(),
            "accuracy": observed.tolist(),
            "share": shares.tolist(),
        },
        "detection": None if alarm is None else _detection(answers, rows, alarm),
    }


def _detection(answers: Answers, rows: Tensor, alarm: int) -> dict[str, Any]:
    """The rates are those of the labels that the model gives, at its own thresholds."""
    is_alarm, kinds = answers.truth[rows] == alarm, np.array(answers.attack_types)[rows.numpy()]
    curve = metrics.pad_metrics(is_alarm, log_odds(answers.found, alarm)[rows])
    raised = (answers.found.labels[rows] == alarm).float()
    rates = metrics.pad_metrics(is_alarm, raised, attack_types=kinds)
    found = {name: getattr(curve, name) for name in _DETECTION}
    found |= {name: getattr(rates, name) for name in ("apcer", "apcer_worst", "bpcer", "acer")}
    return {name: None if math.isnan(value) else value for name, value in found.items()}


def _share(marks: Tensor) -> float | None:
    return int(marks.sum()) / len(marks) if len(marks) else None
