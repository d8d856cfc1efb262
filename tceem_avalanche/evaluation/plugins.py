"""Which of the pure metrics each plugin emits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from avalanche.evaluation import metrics as avalanche_metrics

from tceem_avalanche import metrics
from tceem_avalanche.evaluation.forgetting import forgetting_metrics
from tceem_avalanche.evaluation.outcomes import Outcome, OutcomeMetrics, pooled, routed, true_tasks
from tceem_avalanche.evaluation.retained import RetainedBytes

PAD_RATES = ("tdr", "apcer", "apcer_worst", "bpcer", "acer", "eer", "auroc")


def standard_metrics() -> list[Any]:
    """Avalanche's accuracy, loss, forgetting, BWT and timing, with routing and retained bytes."""
    return [
        *avalanche_metrics.accuracy_metrics(epoch=True, experience=True, stream=True),
        *avalanche_metrics.loss_metrics(epoch=True, experience=True, stream=True),
        *forgetting_metrics(),
        *avalanche_metrics.timing_metrics(epoch=True),
        routing_metrics(),
        RetainedBytes(),
    ]


def routing_metrics() -> OutcomeMetrics:
    """RoutingError and TrueTaskAccuracy, over the test sets of learned tasks."""
    return OutcomeMetrics(measure_routing, experts="own")


def routing_structure_metrics() -> OutcomeMetrics:
    """TaskAUROC, RoutingErrorByTasks, WrongWins and the two independence models' ε."""
    return OutcomeMetrics(_structure, per_experience=False)


def abstention_metrics(levels: Sequence[float] = (0.5, 0.75, 0.9)) -> OutcomeMetrics:
    """ECE, RiskCoverage, AURC, and the Kalai score at each level. For any strategy."""
    return OutcomeMetrics(partial(_abstention, levels=levels), per_experience=False)


def expert_calibration_metrics() -> OutcomeMetrics:
    """The experts' mean ECE on their own inputs and on those of all tasks. Runs every expert."""
    return OutcomeMetrics(_expert_calibration, experts="all", per_experience=False)


def attack_detection_metrics(fdr: float = 0.002) -> OutcomeMetrics:
    """TDR, APCER, APCER_WORST, BPCER, ACER, EER and AUROC, with class 1 the attack."""
    return OutcomeMetrics(partial(_attack_detection, fdr=fdr))


def measure_routing(outcomes: list[Outcome]) -> dict[str, float]:
    if not (known := routed(outcomes)):
        return {}
    return {
        "RoutingError": metrics.routing_error(pooled(known, "scores"), true_tasks(known)),
        "TrueTaskAccuracy": float(np.mean([o.arrays["own_correct"].mean() for o in known])),
    }


def measure_attacks(outcomes: list[Outcome], fdr: float) -> metrics.PadMetrics:
    kinds = [k for o in outcomes for k in o.attack_types or ["attack"] * len(o.arrays["labels"])]
    labels, scores = pooled(outcomes, "labels"), pooled(outcomes, "log_odds")
    return metrics.pad_metrics(labels, scores, threshold=0.0, fdr=fdr, attack_types=kinds)


def _attack_detection(outcomes: list[Outcome], fdr: float) -> dict[str, float]:
    result = measure_attacks(outcomes, fdr)
    rates = {name.upper(): getattr(result, name) for name in PAD_RATES}
    return {**rates, "FDRResolved": float(result.resolved)}


def _structure(outcomes: list[Outcome]) -> dict[str, Any]:
    if not (known := routed(outcomes)):
        return {}
    scores, tasks = pooled(known, "scores"), true_tasks(known)
    wins = metrics.wrong_win_matrix(scores, tasks)
    homogeneous, heterogeneous = metrics.independence_models(wins)
    by_tasks = metrics.routing_error_by_tasks(scores, tasks)
    return {
        "TaskAUROC": metrics.task_auroc(scores, tasks),
        **{f"RoutingErrorFirst{count}": error for count, error in by_tasks.items()},
        "WrongWins": torch.from_numpy(wins),
        "HomogeneousRoutingError": homogeneous,
        "HeterogeneousRoutingError": heterogeneous,
    }


def _abstention(outcomes: list[Outcome], levels: Sequence[float]) -> dict[str, Any]:
    confidence, correct = pooled(outcomes, "confidence"), pooled(outcomes, "correct")
    return {
        "ECE": metrics.expected_calibration_error(confidence, correct),
        "RiskCoverage": torch.from_numpy(np.stack(metrics.risk_coverage(confidence, correct))),
        "AURC": metrics.area_under_risk_coverage(confidence, correct),
        **{f"Kalai{t:g}": metrics.kalai_score(correct, confidence < t, t) for t in levels},
    }


def _expert_calibration(outcomes: list[Outcome]) -> dict[str, float]:
    if not (known := routed(outcomes)):
        return {}
    confidence, correct = pooled(known, "expert_confidence"), pooled(known, "expert_correct")
    tasks, ece = true_tasks(known), metrics.expected_calibration_error
    own = [ece(confidence[tasks == t, t], correct[tasks == t, t]) for t in np.unique(tasks)]
    mixed = [ece(confidence[:, t], correct[:, t]) for t in np.unique(tasks)]
    return {"OwnECE": float(np.mean(own)), "MixedECE": float(np.mean(mixed))}
