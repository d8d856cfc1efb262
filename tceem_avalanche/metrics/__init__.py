"""Metrics as pure functions of arrays."""

from tceem_avalanche.metrics.abstention import (
    area_under_risk_coverage,
    expected_calibration_error,
    kalai_score,
    reliability,
    risk_coverage,
)
from tceem_avalanche.metrics.continual import backward_transfer, forward_transfer
from tceem_avalanche.metrics.pad import PadMetrics, pad_metrics
from tceem_avalanche.metrics.routing import (
    independence_models,
    routing_error,
    routing_error_by_tasks,
    task_auroc,
    wrong_win_matrix,
)

__all__ = [
    "PadMetrics",
    "area_under_risk_coverage",
    "backward_transfer",
    "expected_calibration_error",
    "forward_transfer",
    "independence_models",
    "kalai_score",
    "pad_metrics",
    "reliability",
    "risk_coverage",
    "routing_error",
    "routing_error_by_tasks",
    "task_auroc",
    "wrong_win_matrix",
]
