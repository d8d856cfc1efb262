"""Our metrics as Avalanche metric plugins, for an `EvaluationPlugin`."""

from tceem_avalanche.evaluation.plugins import (
    abstention_metrics,
    attack_detection_metrics,
    expert_calibration_metrics,
    routing_metrics,
    routing_structure_metrics,
    standard_metrics,
)
from tceem_avalanche.evaluation.retained import RetainedBytes, retained_bytes

__all__ = [
    "RetainedBytes",
    "abstention_metrics",
    "attack_detection_metrics",
    "expert_calibration_metrics",
    "retained_bytes",
    "routing_metrics",
    "routing_structure_metrics",
    "standard_metrics",
]
