"""Scoring a model on labelled data."""

import json
import math
from collections.abc import Sequence
from dataclasses import InitVar, asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tceem_avalanche import metrics
from tceem_avalanche.ensemble.operating_point import log_odds
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.files import (
    EVALUATION_JSON,
    EVALUATION_PAGE,
    FilePath,
    printable,
    require_writable,
    writing_text,
)
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.reading import evaluation_data
from tceem_avalanche.report.evaluation import evaluation_tables
from tceem_avalanche.report.evaluation_scores import (
    ClassScores,
    Curve,
    Detection,
    DomainScores,
    Mistake,
    Scores,
)
from tceem_avalanche.report.formats import to_markdown
from tceem_avalanche.report.model_page import small_image
from tceem_avalanche.verbs.answers import Answers, normal_class
from tceem_avalanche.verbs.files import Data, Labels, Model, as_data, opened, paths_among

#: An input counts as unfamiliar below this familiarity, as up to this share of known ones do.
UNFAMILIAR = 0.05
_MOST_MISTAKES = 24
_CURVE_POINTS = 200


@dataclass
class Evaluation(Scores):
    """What `evaluate` returns: the fields of `Scores`, which print as tables."""

    #: The files that were read, which no report may replace.
    inputs: InitVar[Sequence[Path]] = ()
    #: The image of each of the `mistakes`, if the inputs are images.
    images: InitVar[Sequence[Image.Image]] = ()

    def __post_init__(self, inputs: Sequence[Path], images: Sequence[Image.Image]) -> None:
        self._inputs, self._images = inputs, images

    @property
    def accuracy(self) -> float:
        """The share of all samples that got the right answer."""
        return self.overall["accuracy"]

    def __str__(self) -> str:
        return "\n".join(map(to_markdown, evaluation_tables(self)))

    def write_json(self, path: FilePath, *, force: bool = False) -> None:
        """Write the figures. `path` may be an earlier such file; another only with `force`."""
        require_writable(Path(path), EVALUATION_JSON, self._inputs, force)
        with writing_text(Path(path)) as file:
            json.dump(asdict(self), file, indent=1, allow_nan=False)

    def write_html(self, path: FilePath, *, force: bool = False) -> None:
        """Write the page. `path` may be an earlier such page; another file only with `force`."""
        from tceem_avalanche.report.evaluation_page import evaluation_page  # with matplotlib

        require_writable(Path(path), EVALUATION_PAGE, self._inputs, force)
        with writing_text(Path(path)) as file:
            file.write(evaluation_page(self, self._images))


def evaluate(
    model: Model,
    data: Data,
    labels: Labels | None = None,
    *,
    domain: str | None = None,
    alarm: str | None = None,
    normal: str | None = None,
    min_confidence: float = 0.0,
    min_margin: float = 0.0,
    min_familiarity: float = 0.0,
    label: str | None = None,
    domain_column: str | None = None,
    subject: str | None = None,
    weight: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
) -> Evaluation:
    """Score `model` on the test part of `data`, or on all of it if it has no split.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one.
    data, labels : as for `learn`. `data` may also be a folder of several domains.
    domain : takes all of `data` as one domain of this name.
    alarm : of two classes, the one to detect. By default their names say.
    normal : the class that is no alarm. Every other one is, also one that the model lacks.
    min_confidence, min_margin, min_familiarity : as for `predict`. An input below one of them
        counts as rejected.
    label, domain_column, subject, weight, ignore, categories : the roles of a table's columns, as
        for `learn`. Every row counts once here, whatever its weight.
    """
    roles = ColumnRoles(label, domain_column, subject, weight, ignore, categories)
    tested, left_out = evaluation_data(as_data(data, labels), domain, roles=roles)
    ensemble = opened(model)
    number = normal_class(ensemble, normal, alarm)
    answers = Answers.of(
        ensemble,
        tested,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
    )
    unknown = answers.classes[max(ensemble.num_classes, len(ensemble.class_names)) :]
    if unknown and alarm is not None:
        raise TceemError(
            f"The data has the class {unknown[0]!r}, which the model lacks. To count it as an "
            "alarm too, name the class that is none with --normal."
        )
    # An unknown class may be the normal one under another name, unless the caller says otherwise.
    if (unknown and normal is None) or ensemble.num_classes < 2:
        number = None
    elif number is None and len(answers.classes) == 2:
        number = 0
    alarms = [name for other, name in enumerate(answers.classes) if number not in (other, None)]
    parts = {name: answers.domain == place for place, name in enumerate(answers.domains)}
    mistakes, images = _mistakes(answers, tested)
    files = [r.path for part in tested.values() for r in getattr(part.inputs, "entries", ())]
    return Evaluation(
        overall=_scores(answers, answers.domain >= 0, number),
        domains={name: _scores(answers, rows, number) for name, rows in parts.items()},
        classes=answers.classes,
        unknown_classes=unknown,
        normal=None if number is None else answers.classes[number],
        alarm=alarms[0] if len(alarms) == 1 else None,
        unfamiliar_below=UNFAMILIAR,
        left_out=left_out,
        trained_on=answers.learned,
        mistakes=mistakes,
        inputs=paths_among(model, data, *files),
        images=images,
    )


def _scores(answers: Answers, rows: Tensor, normal: int | None) -> DomainScores:
    found, count = answers.found, len(answers.classes)
    truth, labels, confidence = answers.truth[rows], found.labels[rows], found.confidence[rows]
    correct, familiarity = truth == labels, found.familiarity[rows]
    confusion = torch.bincount(truth * count + labels, minlength=count**2).view(count, count)
    by_class: dict[str, ClassScores] = {
        name: {
            "samples": int(confusion[number].sum()),
            "accuracy": _share(correct[truth == number]),
            "precision": _share(correct[labels == number]),
        }
        for number, name in enumerate(answers.classes)
    }
    recalls = [own["accuracy"] for own in by_class.values() if own["accuracy"] is not None]
    stated, observed, shares = metrics.reliability(confidence, correct, bins=10)
    return {
        "samples": len(truth),
        "accuracy": int(correct.sum()) / len(truth),
        "balanced_accuracy": float(np.mean(recalls)),
        "ece": metrics.expected_calibration_error(confidence, correct),
        "rejected": int(found.abstained[rows].sum()) / len(truth),
        "accuracy_when_answered": _share(correct[~found.abstained[rows]]),
        "unfamiliar": None if familiarity.isnan().any() else _share(familiarity < UNFAMILIAR),
        "classes": by_class,
        "confusion": confusion.tolist(),
        "reliability": {
            "confidence": stated.tolist(),
            "accuracy": observed.tolist(),
            "share": shares.tolist(),
        },
        "detection": None if normal is None else _detection(answers, rows, normal),
    }


def _detection(answers: Answers, rows: Tensor, normal: int) -> Detection:
    """The rates are those of the labels that the model gives, at its own thresholds."""
    is_alarm, raised = answers.truth[rows] != normal, answers.found.labels[rows] != normal
    types, classes = np.array(answers.attack_types), np.array(answers.classes)
    kinds = np.where(types != "", types, classes[answers.truth.numpy()])[rows.numpy()]
    curve = metrics.pad_metrics(is_alarm, log_odds(answers.found, normal)[rows])
    rates = metrics.pad_metrics(is_alarm, raised.float(), attack_types=kinds)
    return {
        "auroc": _known(curve.auroc),
        "eer": _known(curve.eer),
        "tdr": _known(curve.tdr),
        "fdr": curve.fdr,
        "resolved": curve.resolved,
        "apcer": _known(rates.apcer),
        "apcer_worst": _known(rates.apcer_worst),
        "bpcer": _known(rates.bpcer),
        "acer": _known(rates.acer),
        "apcer_by_type": rates.apcer_by_type,
        "roc": _thinned(*curve.roc),
    }


def _thinned(false_alarms: np.ndarray, detected: np.ndarray) -> Curve:
    """Points at even steps along the curve as the page draws it, with its low rates spread out."""
    length = np.sqrt(false_alarms) + detected
    kept = np.unique((length * (_CURVE_POINTS - 1) / 2).astype(int), return_index=True)[1]
    return {"false_alarms": false_alarms[kept].tolist(), "detected": detected[kept].tolist()}


def _mistakes(
    answers: Answers, data: dict[str, Labelled]
) -> tuple[list[Mistake], list[Image.Image]]:
    """The most confident ones, and their images if the inputs are images."""
    found, mistakes, images = answers.found, [], []
    wrong = torch.where(answers.truth != found.labels)[0]
    surest = wrong[found.confidence[wrong].argsort(descending=True, stable=True)[:_MOST_MISTAKES]]
    for sample in surest.tolist():
        place = int(answers.domain[sample])
        domain, row = answers.domains[place], sample - int((answers.domain < place).sum())
        mistakes.append(
            Mistake(
                input=printable(data[domain].inputs.place(row)),
                domain=domain,
                label=answers.classes[answers.truth[sample]],
                answer=answers.classes[found.labels[sample]],
                confidence=float(found.confidence[sample]),
            )
        )
        pixels = answers.sources[place].inputs[row]
        if input_kind(pixels.shape) != "vector":
            images.append(small_image(pixels.numpy()))
    return mistakes, images


def _share(marks: Tensor) -> float | None:
    return int(marks.sum()) / len(marks) if len(marks) else None


def _known(rate: float) -> float | None:
    return None if math.isnan(rate) else rate
