import random

import pytest
import torch
from avalanche.core import SupervisedPlugin
from toys import blobs, foreign_benchmark, strategy

STREAM = blobs(1, size=300, class_il=True)
RARE = STREAM.train["a"].inputs[7]


class Batches(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.seen = []

    def before_forward(self, strategy, **kwargs):
        self.seen.append([part.tolist() for part in strategy.mbatch])


class Curriculum(SupervisedPlugin):
    """A transform that does nothing in the first epoch, and counts its calls."""

    shift = calls = 0

    def __init__(self, step):
        super().__init__()
        self.step = step

    def __call__(self, sample):
        self.calls += 1
        return sample + self.shift

    def after_training_epoch(self, strategy, **kwargs):
        self.shift += self.step


def batches(transform):
    watchers = [Batches(), *[transform] * isinstance(transform, SupervisedPlugin)]
    benchmark = foreign_benchmark(STREAM, train_transform=transform)
    strategy(plugins=watchers, train_epochs=6).train(benchmark.train_stream)
    return watchers[0].seen


@pytest.mark.parametrize(
    "make",
    [
        lambda: Curriculum(0),
        lambda: Curriculum(1),
        lambda: lambda x: 2 * x,
        lambda: lambda x: x + torch.randn_like(x),
        lambda: lambda x: -x if random.random() < 0.002 else x,
        lambda: lambda x: -x if torch.equal(x, RARE) else x,
    ],
    ids=["none", "later", "fixed", "random", "seldom", "one sample"],
)
def test_training_batches_are_avalanches_own(make, monkeypatch):
    ours = batches(make())
    monkeypatch.setattr("tceem_avalanche.strategy.training.batched", lambda loader: loader)
    assert ours == batches(make())
