"""How a network in Avalanche's loop is tested on samples that join its training late."""

import pytest
import torch
from avalanche.core import SupervisedPlugin
from torch import nn
from toys import strategy

from tceem_avalanche.data.source import Source
from tceem_avalanche.streams import BatchedLoading
from tceem_avalanche.streams.stream import Stream

#: The first column numbers the rows.
ROWS = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
ROWS[:, 0] = torch.arange(200) / 256
LABELS = (ROWS[:, 1] * ROWS[:, 2] > 0).long()


class Watching(SupervisedPlugin):
    """Notes the rows of each epoch, and the expert's answers for all rows after it."""

    def __init__(self):
        super().__init__()
        self.rows, self.answers = [], []

    def before_training_epoch(self, strategy, **_):
        self.rows.append([])

    def after_forward(self, strategy, **_):
        assert strategy.model.learner.training
        self.rows[-1] += (strategy.mb_x[:, 0] * 256).int().tolist()

    def after_training_epoch(self, strategy, **_):
        self.answers.append(strategy.model.learner(ROWS).argmax(1))


def watched(*plugins, **options):
    source, watching = Source(ROWS, LABELS), Watching()
    learner = strategy(
        expert=lambda n: nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, n)),
        plugins=[*plugins, watching],
        **options,
    )
    learner.train(Stream({"a": source}, {"a": source}, ["0", "1"]).benchmark().train_stream)
    return learner.model.tasks[0], watching


@pytest.mark.parametrize("plugins", [[], [BatchedLoading()]])
def test_the_held_out_fifth_joins_in_the_last_quarter_of_epochs_of_one_length(plugins):
    task, watching = watched(*plugins, train_epochs=8, selector="equal")
    assert [len(rows) for rows in watching.rows] == [200] * 8
    assert [len(set(rows)) for rows in watching.rows] == [160] * 6 + [200] * 2
    held_out = sorted(set(range(200)).difference(*watching.rows[:6]))
    right = watching.answers[5][held_out] == LABELS[held_out]
    assert task.held_out == len(held_out) == 40
    assert task.held_out_accuracy == pytest.approx(float(right.float().mean()))


def test_an_expert_that_beats_the_other_opinions_gets_more_of_the_answer():
    def share(rate):
        task, _ = watched(
            train_epochs=24,
            optimizer=lambda w: torch.optim.Adam(w, rate),
            selector="subspace",
            fusion="shared",
        )
        return task.expert_share

    assert share(0.0) < 0.2 < share(0.05)


class Recovering(SupervisedPlugin):
    """Spoils the expert when it is tested, and then restores it, as early stopping may."""

    def before_training_epoch(self, strategy, **_):
        bias = strategy.model.learner[-1].bias.data
        bias.fill_(torch.nan if strategy.clock.train_exp_epochs == 3 else 0)

    def before_training_iteration(self, strategy, **_):
        strategy.model.learner[-1].bias.data.nan_to_num_()


def test_an_expert_that_had_diverged_when_it_was_tested_counts_as_untested():
    task, _ = watched(Recovering(), train_epochs=4, selector="subspace", fusion="shared")
    assert task.expert_share is None and task.held_out_accuracy is None


class Reversing(SupervisedPlugin):
    def before_training_exp(self, strategy, **_):
        strategy.dataloader = list(strategy.dataloader)[::-1]


@pytest.mark.parametrize(("plugins", "epochs"), [([], 1), ([Reversing()], 4)])
def test_a_single_epoch_or_a_plugins_loader_is_left_as_it_is(plugins, epochs):
    task, watching = watched(*plugins, train_epochs=epochs)
    assert [sorted(rows) for rows in watching.rows] == [list(range(200))] * epochs
    assert task.expert_share is None and task.held_out_accuracy is None
