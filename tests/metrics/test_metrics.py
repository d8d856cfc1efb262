import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tceem_avalanche import TceemError, metrics

PAD_SCORES = Path(__file__).parents[3] / "shared/data/pad-scores"


@pytest.mark.skipif(not PAD_SCORES.is_dir(), reason="the LivDet-Iris 2025 scores are not here")
def test_pad_metrics_match_the_organisers():
    for name, expected in json.loads((PAD_SCORES / "expected.json").read_text()).items():
        found = metrics.pad_metrics(*np.loadtxt(PAD_SCORES / name, delimiter=",", usecols=(0, 1)).T)
        assert found.tdr == pytest.approx(expected["tdr_at_0_2_fdr_attained"])
        for rate in "auroc", "apcer", "bpcer":
            assert getattr(found, rate) == pytest.approx(expected[rate])


SCORES = st.lists(st.integers(0, 9), min_size=1, max_size=20)


@given(live=SCORES, attacks=SCORES, fdr=st.sampled_from([0.002, 0.1, 0.25]))
def test_tdr_and_auroc_against_counting(live, attacks, fdr):
    found = metrics.pad_metrics([0] * len(live) + [1] * len(attacks), live + attacks, fdr=fdr)
    allowed = [t for t in range(11) if np.mean(np.array(live) >= t) <= fdr]
    assert found.tdr == pytest.approx(np.mean(np.array(attacks) >= min(allowed)))
    wins = [(a > b) + (a == b) / 2 for a, b in itertools.product(attacks, live)]
    assert found.auroc == pytest.approx(np.mean(wins))
    assert found.resolved == (len(live) >= 1 / fdr)


def test_pad_rates_by_hand():
    scores = [0.1, 0.2, 0.3, 0.7, 0.4, 0.8, 0.9, 0.9]
    kinds = [""] * 4 + ["lens", "lens", "print", "print"]
    found = metrics.pad_metrics([0] * 4 + [1] * 4, scores, attack_types=kinds)
    assert (found.apcer, found.apcer_worst, found.bpcer, found.acer, found.eer) == (
        0.25,
        0.5,
        0.25,
        0.25,
        0.25,
    )
    only_attacks = metrics.pad_metrics([1, 1], [0.2, 0.9])
    assert only_attacks.apcer == 0.5 and math.isnan(only_attacks.tdr)


@pytest.mark.parametrize(
    "arguments", [([0, 1], [0.1]), (["Live", "Spoof"], [0, 1]), ([0, 1], [0, math.nan])]
)
def test_bad_pad_input(arguments):
    with pytest.raises(TceemError):
        metrics.pad_metrics(*arguments)


def test_routing_by_hand():
    scores, tasks = [[3, 1, 2], [1, 2, 3], [0, 5, 1], [0, 1, 1]], [0, 0, 1, 2]
    assert metrics.routing_error(scores, tasks) == (1 + 0.5) / 4
    assert metrics.routing_error_by_tasks(scores, tasks) == pytest.approx({2: 1 / 3, 3: 1.5 / 4})
    wins = metrics.wrong_win_matrix(scores, tasks)
    assert wins.tolist() == [[0, 0.5, 0.5], [0, 0, 0], [0, 0.5, 0]]
    assert metrics.independence_models(wins) == pytest.approx((1 - 0.75**2, (0.75 + 0.5) / 3))
    assert metrics.task_auroc(scores, tasks) == pytest.approx((1 + 1 + 0.5 / 3) / 3)


def test_abstention_by_hand():
    confidence, correct = [0.95, 0.95, 0.7, 0.55], [1, 0, 1, 0]
    assert metrics.expected_calibration_error(confidence, correct) == pytest.approx(
        (2 * 0.45 + 0.3 + 0.55) / 4
    )
    coverage, risk = metrics.risk_coverage(confidence, correct)
    np.testing.assert_allclose([coverage, risk], [[0.25, 0.5, 0.75, 1], [0.5, 0.5, 1 / 3, 0.5]])
    assert metrics.area_under_risk_coverage(confidence, correct) == pytest.approx(11 / 24)
    assert metrics.kalai_score(correct, [0, 0, 0, 1], t=0.75) == pytest.approx((1 - 3 + 1) / 4)


def test_transfer_by_hand():
    matrix = [[0.9, 0.4, 0.1], [0.7, 0.8, 0.7], [0.6, 0.7, 1.0]]
    assert metrics.backward_transfer(matrix) == pytest.approx(-0.2)
    assert metrics.forward_transfer(matrix, chance=0.5) == pytest.approx(0.05)
