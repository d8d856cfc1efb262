"""The default's answer and each opinion, against values that are worked out by hand."""

from math import log
from types import SimpleNamespace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from tceem_avalanche import defaults
from tceem_avalanche.inference.frequencies import class_frequencies, expert_biases
from tceem_avalanche.inference.mean import heard, mean_answer, routed
from tceem_avalanche.inference.opinions import Clusters, ExpertVotes, OnDraws, SelectorVotes
from tceem_avalanche.readout import Reading

MEMBERSHIP = tensor([[0.75, 0.25]])


@pytest.fixture
def batch():
    """One input. The first record knows three classes, and the second the last two of them."""
    columns = [tensor([0, 1, 2]), tensor([1, 2])]
    readout = SimpleNamespace(
        ridge=lambda rows: tensor([[0.2, 0.4, 0.4]]).log(),
        discriminant=lambda rows: tensor([[0.8, 0.1, 0.1]]).log(),
        weights={"ridge": 1.0, "discriminant": 0.5},
    )
    parts = SimpleNamespace(
        tasks=[SimpleNamespace(expert_share=None, temperature=1.0) for _ in range(2)],
        classes=tensor([0, 1, 2]),
        seen_columns=columns,
        expert_columns=columns,
        class_temperatures=[2.0, 0.5],
        temperature=3.0,
        sizes=tensor([1.0, 1.0]),
        expert_biases=[torch.zeros(3), tensor([log(2), 0])],
        lacking=tensor([[0.0, 0, 0], [1, 0, 0]]),
        unshown=torch.zeros(2, 3),
        frequencies=torch.ones(2, 3),
        is_table=False,
        table_routing=None,
        readout=readout,
    )
    return SimpleNamespace(
        parts=parts,
        reading=Reading(torch.zeros(1, 1), tensor([[0.6, 0.4]]), tensor([[0.4, 0.3, 0.3]])),
        class_scores={0: tensor([[log(4), 0, 0]]), 1: tensor([[log(3) / 2, 0]])},
        expert_logits=lambda wanted: {0: tensor([[0, log(2), 0]]), 1: tensor([[log(2), 0]])},
    )


@pytest.mark.parametrize(
    ("opinion", "expected"),
    [
        (Clusters(), [0.4, 0.3, 0.3]),
        (OnDraws("ridge"), [0.2, 0.4, 0.4]),
        (OnDraws("discriminant"), [0.8, 0.1, 0.1]),
        # 3/4 of (1/2, 1/4, 1/4), and 1/4 of (0, 3/4, 1/4).
        (SelectorVotes(), [0.375, 0.375, 0.25]),
        # 3/4 of (1/4, 1/2, 1/4), and 1/4 of (0, 1/2, 1/2) once its bias is taken off.
        (ExpertVotes(), [0.1875, 0.5, 0.3125]),
    ],
)
def test_each_opinion(batch, opinion, expected):
    assert_close(opinion(batch, MEMBERSHIP), tensor([expected]))


def test_the_mean(batch):
    # The pooled opinions sum to (1, 0.75, 0.75), so they give class 0 a share of 0.4. A quarter
    # of the weight lacks that class, so the records' votes become 0.9 of theirs, plus (0.1, 0, 0).
    pooled, selector = tensor([1, 0.75, 0.75]), tensor([0.4375, 0.3375, 0.225])
    experts, lent = tensor([0.1875, 0.5, 0.3125]), tensor([1.0, 0, 0])
    # The experts take 1 - share of that tenth.
    expected = (pooled + selector + experts.lerp(lent, 0.1 * 7 / 9)) / 4.5
    assert_close(mean_answer(batch, MEMBERSHIP)[0], expected)
    batch.parts.tasks[0].expert_share, batch.parts.tasks[1].expert_share = 0.6, 0.2
    expected = (pooled + selector) / 7 + experts.lerp(lent, 0.05) / 2
    assert_close(mean_answer(batch, MEMBERSHIP)[0], expected)
    batch.parts.tasks[0].temperature, batch.parts.tasks[1].temperature = 0.4, 0.8
    squares = (pooled + selector) ** 2
    expected = squares / squares.sum() / 2 + experts.lerp(lent, 0.05) / 2
    assert_close(mean_answer(batch, MEMBERSHIP)[0], expected)


def test_each_opinion_follows_the_frequencies_before_the_mean(batch):
    batch.parts.is_table, batch.parts.frequencies = True, tensor([[2.0, 0.5, 0.5], [1, 1, 1]])
    clusters, ridge = tensor([8, 1.5, 1.5]) / 11, tensor([2, 1, 1]) / 4
    discriminant, experts = tensor([16, 0.5, 0.5]) / 17, tensor([4, 2, 1]) / 7
    expected = (clusters + ridge + discriminant / 2 + experts) / 3.5
    assert_close(mean_answer(batch, tensor([[1.0, 0]]))[0], expected)


def test_a_share_is_kept_for_a_class_that_the_domain_never_showed(batch):
    before, batch.parts.unshown = heard(batch, MEMBERSHIP).others, batch.parts.lacking
    expected = before.lerp(tensor([1.0, 0, 0]), defaults.RESERVE / 4)
    assert_close(heard(batch, MEMBERSHIP).others, expected)


def test_the_membership(batch):
    selector, histograms = tensor([[3 * log(4), 0]]), tensor([[log(8), 0]])
    scores = torch.stack([selector, batch.reading.tasks.log(), histograms], 2)
    assert_close(routed(batch, scores), tensor([[0.7, 0.3]]))
    batch.parts.sizes = tensor([0.25, 1])
    assert_close(routed(batch, scores), tensor([[0.55, 0.45]]))
    batch.parts.is_table = True
    assert_close(routed(batch, scores), tensor([[0.6, 0.4]]))
    batch.parts.table_routing = True
    assert_close(routed(batch, scores), tensor([[2, 1]]) / 3)


def record(name, seen, counts, is_balanced=False):
    fields = {"seen": tensor(seen), "class_counts": tensor(counts), "is_balanced": is_balanced}
    return SimpleNamespace(name=name, classes=tensor([0, 3, 7]), **fields)


def test_frequencies_are_by_domain_and_smoothed(monkeypatch):
    monkeypatch.setattr(defaults, "PRIOR_SAMPLES", 10)
    tasks = [record("a", [0, 3], [100, 5]), record("a", [0, 3], [40, 35])]
    tasks.append(record("b", [0, 3, 7], [900, 90, 9], is_balanced=True))
    expected = tensor([[1.5, 0.5, 1], [1.5, 0.5, 1], [1, 1, 1]])
    assert_close(class_frequencies(tasks, tensor([0, 3, 7])), expected)
    assert_close(expert_biases(record("a", [0, 7], [30, 10])).exp(), tensor([1.5, 1, 0.5]))
