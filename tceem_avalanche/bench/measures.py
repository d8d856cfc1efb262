"""What is stored of a run's answers: its headline figures, and the curves behind the report."""

from typing import Any

import numpy as np

from tceem_avalanche import metrics
from tceem_avalanche.evaluation.outcomes import Outcome, pooled, routed, true_tasks
from tceem_avalanche.evaluation.plugins import PAD_RATES, measure_attacks, measure_routing
from tceem_avalanche.metrics.routing import winners
from tceem_avalanche.results.accuracies import Accuracies
from tceem_avalanche.streams.stream import Stream

_CURVE_POINTS = 200
_BINS = 20


def summarise(
    stream: Stream, by_test_set: list[list[float]], outcomes: list[Outcome], fdr: float
) -> dict[str, Any]:
    """`by_test_set` has a row of accuracies per evaluation, and `outcomes` are the last one's."""
    tasks, owners = list(stream.train), [stream.task_of(name) for name in stream.test]
    tests: dict[str, Any] = {
        "tasks": tasks,
        "test_sets": list(stream.test),
        "test_tasks": owners,
        "test_domains": [stream.test_tasks.get(name, name) for name in stream.test],
        "test_sizes": list(map(len, stream.test.values())),
        "matrix": by_test_set,
    }
    accuracies = Accuracies.of(tests)
    bwt = forward = np.nan
    if len(by_test_set) == len(tasks) and set(tasks) <= set(owners):
        by_domain = accuracies.by_domain()
        matrix = np.stack([by_domain[task] for task in tasks], 1)
        bwt = metrics.backward_transfer(matrix)
        forward = metrics.forward_transfer(matrix, chance=1 / len(stream.classes))
    confidence, correct = pooled(outcomes, "confidence"), pooled(outcomes, "correct")
    routing = measure_routing(outcomes)
    result = {
        **tests,
        **accuracies.headlines(),
        "bwt": bwt,
        "forward_transfer": forward,
        "routing_error": routing.get("RoutingError"),
        "true_task_accuracy": routing.get("TrueTaskAccuracy"),
        "ece": metrics.expected_calibration_error(confidence, correct),
        "aurc": metrics.area_under_risk_coverage(confidence, correct),
        "synthetic": stream.synthetic,
        "left_out": stream.left_out,
        "reliability": [part.tolist() for part in metrics.reliability(confidence, correct)],
        "risk_coverage": _thinned(*metrics.risk_coverage(confidence, correct)),
    }
    if known := routed(outcomes):
        result |= _routing(known, len(tasks))
    if stream.is_pad:
        result["pad"] = [_attacks(outcome, fdr) for outcome in outcomes]
    return result


def _routing(outcomes: list[Outcome], count: int) -> dict[str, Any]:
    tasks, won = true_tasks(outcomes), winners(pooled(outcomes, "scores"))
    membership, wrong = pooled(outcomes, "membership").clip(0, 1), ~pooled(outcomes, "correct")
    misrouted = 1 - won[np.arange(len(tasks)), tasks]

    def histogram(values: Any) -> list[int]:
        return np.histogram(values, _BINS, (0, 1))[0].tolist()

    return {
        "errors": [float((wrong * misrouted).mean()), float((wrong * (1 - misrouted)).mean())],
        "confusion": [won[tasks == task].sum(0).tolist() for task in range(count)],
        "membership": [
            [histogram(membership[tasks == task, task]), histogram(membership[tasks != task, task])]
            for task in range(count)
        ],
    }


def _attacks(outcome: Outcome, fdr: float) -> dict[str, Any]:
    result = measure_attacks([outcome], fdr)
    false, true = result.roc
    # The best detection rate at each false rate, on a grid that is dense at the low end.
    grid = np.concatenate([[0], np.geomspace(1e-4, 1, _CURVE_POINTS)]) if len(false) else false
    roc = [grid.tolist(), true[np.searchsorted(false, grid, "right") - 1].tolist()]
    rates = {name: getattr(result, name) for name in (*PAD_RATES, "fdr", "resolved")}
    return {**rates, "apcer_by_type": result.apcer_by_type, "roc": roc}


def _thinned(x: Any, y: Any) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).astype(int))
    return [x[kept].tolist(), y[kept].tolist()]
