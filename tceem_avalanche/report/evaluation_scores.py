"""The figures of an evaluation, as its JSON holds them.

Shares lie between 0 and 1, and are None where the data cannot give them.
"""

from dataclasses import dataclass
from typing import TypedDict


class ClassScores(TypedDict):
    """For one class: the share of its samples that is found, and of its answers that is right."""

    samples: int
    accuracy: float | None
    precision: float | None


class Reliability(TypedDict):
    """For each bin of confidence that is not empty: its mean, accuracy and share of the samples."""

    confidence: list[float]
    accuracy: list[float]
    share: list[float]


class Curve(TypedDict):
    """Points of a ROC curve."""

    false_alarms: list[float]
    detected: list[float]


class Detection(TypedDict):
    """The normal class against all others. `metrics.PadMetrics` describes the rates."""

    auroc: float | None
    eer: float | None
    tdr: float | None
    fdr: float
    resolved: bool
    apcer: float | None
    apcer_worst: float | None
    bpcer: float | None
    acer: float | None
    #: The share that is missed of each kind of alarm: each class, or each type of attack.
    apcer_by_type: dict[str, float]
    roc: Curve


class DomainScores(TypedDict):
    """The figures of one domain of the data, or of all together."""

    samples: int
    accuracy: float
    balanced_accuracy: float
    ece: float
    rejected: float
    accuracy_when_answered: float | None
    unfamiliar: float | None
    classes: dict[str, ClassScores]
    #: By true class, and then by answer.
    confusion: list[list[int]]
    reliability: Reliability
    detection: Detection | None


class Mistake(TypedDict):
    """A sample with a wrong answer."""

    #: Its file or its row.
    input: str
    domain: str
    label: str
    answer: str
    confidence: float


@dataclass
class Scores:
    """All that an evaluation has measured."""

    #: The figures of all samples together, and of each domain of the data.
    overall: DomainScores
    domains: dict[str, DomainScores]
    #: The model's classes, then any that only the data has: the order of each confusion matrix.
    classes: list[str]
    unknown_classes: list[str]
    #: The class that is no alarm, if there is one, and the class that is, if there is only one.
    normal: str | None
    alarm: str | None
    unfamiliar_below: float
    #: By reason, the samples that were not scored because the training part has their like.
    left_out: dict[str, int]
    #: The domains whose samples the model was trained on, so that their figures flatter it.
    trained_on: list[str]
    #: The most confident ones, in that order.
    mistakes: list[Mistake]

    @property
    def parts(self) -> list[tuple[str, DomainScores]]:
        """A heading with its figures for each domain, and for all together if there are several."""
        named = [
            (name + " (training data)" * (name in self.trained_on), own)
            for name, own in self.domains.items()
        ]
        return named + [("All", self.overall)] * (len(named) > 1)
