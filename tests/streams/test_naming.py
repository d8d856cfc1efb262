"""How a strategy knows an experience again."""

from dataclasses import replace

import pytest
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import TensorDataset
from toys import WIDTH, strategy

from tceem_avalanche import TceemError
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.streams.reading import content_digests, fingerprint
from tceem_avalanche.streams.stream import dataset_of

LABELS = torch.arange(130) % 2
INPUTS = torch.randn(130, WIDTH, generator=torch.Generator().manual_seed(0)) + LABELS[:, None]


def foreign(inputs, labels):
    return AvalancheDataset([TensorDataset(inputs, labels)])


def line(inputs=INPUTS, labels=LABELS):
    experience = benchmark_from_datasets(train=[foreign(inputs, labels)]).train_stream[0]
    experience.task_name = "line"
    return experience


@given(st.integers(0, 129), st.integers(0, WIDTH - 1))
def test_any_one_value_or_label_changes_its_digest_alone(row, column):
    inputs, labels = INPUTS.clone(), LABELS.clone()
    inputs[row, column] += 1
    labels[row] ^= 1
    before, after = (
        content_digests(foreign(INPUTS, LABELS)),
        content_digests(foreign(inputs, labels)),
    )
    assert before[0] != after[0] and before[1] != after[1]
    assert content_digests(dataset_of(Source(inputs, LABELS))) == (after[0], before[1])


def test_only_the_very_same_data_is_skipped():
    learner, row = strategy(train_epochs=1), torch.tensor([5])  # not among the quick digest's rows
    learner.train([line(), line()])
    assert len(learner.model.tasks) == 1 and learner.skipped == ["line"]
    with pytest.raises(TceemError, match=r"with other labels.*forget\('line'\)"):
        learner.train(line(labels=LABELS.index_fill(0, row, 0)))
    learner.train(line(INPUTS.index_fill(0, row, 0)))
    assert len(learner.model.tasks) == 2


def test_a_record_that_has_only_the_quick_digest_is_not_learned_twice():
    learner = strategy(train_epochs=1)
    learner.train(line())
    task = replace(learner.model.tasks[0], origins=(fingerprint(line().dataset),))
    learner.model.records = replace(learner.model.records, tasks=(task,))
    with pytest.warns(TceemWarning, match="a few samples only"):
        learner.train(line())
    assert learner.model.tasks == (task,)
