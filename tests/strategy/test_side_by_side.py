"""Work that is done ahead or in a second thread gives what it gives when done in turn."""

import threading
from dataclasses import fields

import pandas as pd
import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.evaluation import PluginMetric
from sklearn.datasets import load_digits
from torch import nn

from tceem_avalanche import ExpertEnsemble, learn
from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.learning import draft
from tceem_avalanche.selectors.subspace import Subspace
from tceem_avalanche.streams.stream import Stream
from tests.support.toys import blobs, inputs_of, outputs, strategy, trained


@pytest.fixture(autouse=True)
def _two_threads():
    torch.set_num_threads(2)
    yield
    left = torch.get_num_threads()
    torch.set_num_threads(1)
    assert left == 2


@pytest.fixture
def summarisers(monkeypatch):
    """The threads in which summaries are begun ahead."""
    threads, summary_of = [], draft.summary_of

    def watched(*arguments):
        threads.append(threading.current_thread())
        return summary_of(*arguments)

    monkeypatch.setattr(draft, "summary_of", watched)
    return threads


def on_one_thread(work):
    torch.set_num_threads(1)
    try:
        return work()
    finally:
        torch.set_num_threads(2)


def digits():
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.view(-1, 1, 8, 8).float() / 16
    tasks = {
        "a": Source(images[:150], labels[:150] % 3),
        "b": Source(-images[:99], labels[:99] % 2),
    }
    return Stream(tasks, {"a": Source(images[600:], labels[600:] % 3)}, list("012"))


def assert_same(one, other, tolerance):
    for field in fields(one):
        found = getattr(one, field.name), getattr(other, field.name)
        torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


class Drawing(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.drawn, self.threads = [], []

    def after_training_iteration(self, strategy, **kwargs):
        self.drawn.append(float(torch.rand(1)))

    def before_training_epoch(self, strategy, **kwargs):
        self.threads.append(torch.get_num_threads())


@pytest.mark.parametrize("make", [digits, lambda: blobs(2)])
def test_a_summary_beside_the_training_changes_no_number(make, summarisers):
    stream = make()

    def run():
        learner = strategy(expert="mlp:hidden=16", train_epochs=4, plugins=[plugin := Drawing()])
        for experience in (benchmark := stream.benchmark()).train_stream:
            learner.train(experience)
            is_derived = "readout" in vars(derived(learner.model.records))
            learner.eval(benchmark.test_stream[0])
        return learner.model, plugin, is_derived

    (alone, first, _), (paired, second, is_derived) = on_one_thread(run), run()
    assert len(summarisers) == 2
    assert threading.main_thread() not in summarisers
    assert is_derived
    assert second.threads == [1, 1, 1, 2] * 2
    assert first.drawn == second.drawn
    for one, other in zip(alone.tasks, paired.tasks, strict=True):
        assert torch.equal(one.in_domain.bases[0], other.in_domain.bases[0])
        assert one.expert_share == pytest.approx(other.expert_share, abs=1e-4)
        assert one.held_out_accuracy == other.held_out_accuracy
    inputs = inputs_of(stream.test)
    assert_same(alone.predict(inputs), paired.predict(inputs), 2e-3)


def test_a_table_with_empty_cells_is_learned_and_predicted_alike(summarisers):
    source = blobs(1, size=800).train["a"]
    frame = (
        pd.DataFrame(source.inputs.numpy()).add_prefix("x").mask(torch.rand(800, 12).numpy() < 0.05)
    )

    def run():
        learn(
            model := ExpertEnsemble(),
            frame[:200].assign(label=source.labels[:200].numpy()),
            epochs=4,
        )
        return model.predict(frame[200:])

    assert_same(on_one_thread(run), run(), 2e-3)
    assert len(summarisers) == 1


def test_a_users_selector_stays_in_their_thread():
    threads = set()

    class Own(Subspace):
        def fit(self, samples):
            threads.add(threading.current_thread())
            super().fit(samples)

        def class_scores(self, samples):
            threads.add(threading.current_thread())
            return super().class_scores(samples)

    stream = blobs(2, size=300)
    trained(stream, selector=Own(), train_epochs=1).predict(inputs_of(stream.test))
    assert threads == {threading.main_thread()}


def test_a_network_with_convolutions_keeps_all_threads(summarisers):
    def expert(classes):
        return nn.Sequential(nn.Conv2d(1, classes, 8), nn.Flatten())

    trained(digits(), expert=expert, train_epochs=1, plugins=[plugin := Drawing()])
    assert (summarisers, plugin.threads) == ([], [2, 2])


@pytest.mark.parametrize("where", ["summary", "training"])
def test_an_error_in_either_thread_arrives_and_leaves_nothing_behind(where, monkeypatch):
    def fail(*_, **__):
        raise ZeroDivisionError

    learner, before = strategy(plugins=[plugin := Drawing()]), set(threading.enumerate())
    place = (draft, "summary_of") if where == "summary" else (plugin, "after_training_iteration")
    monkeypatch.setattr(*place, fail)
    with pytest.raises(ZeroDivisionError):
        learner.train(blobs(1).benchmark().train_stream)
    assert not learner.model.tasks
    assert set(threading.enumerate()) <= before


class Outputs(PluginMetric):
    def reset(self):
        self.seen = []

    def result(self):
        return torch.cat(self.seen)

    def before_eval(self, strategy):
        self.reset()

    def after_eval_iteration(self, strategy):
        self.seen.append(strategy.mb_output)


@pytest.mark.parametrize(("batch", "ahead"), [(7, 50), (64, 50), (64, 8192)])
def test_batches_that_are_predicted_ahead_get_their_own_answers(batch, ahead, monkeypatch):
    monkeypatch.setattr("tceem_avalanche.strategy.cursor._AHEAD", ahead)
    stream, metric = blobs(2, size=600, noise=2), Outputs()
    learner = strategy(evaluator=quiet_evaluator(metric), train_epochs=1, eval_mb_size=batch)
    learner.train((benchmark := stream.benchmark()).train_stream)
    learner.eval(benchmark.test_stream)
    expected = on_one_thread(lambda: learner.model(inputs_of(stream.test)))
    torch.testing.assert_close(metric.result().exp(), expected.exp(), atol=1e-3, rtol=0)


def test_a_plugin_that_changes_an_expert_between_batches_is_obeyed():
    class Flipping(SupervisedPlugin):
        def after_eval_iteration(self, strategy, **kwargs):
            for weight in strategy.model.experts[0][-1].parameters():
                weight.neg_()

    benchmark, learner = blobs(1).benchmark(), strategy(eval_mb_size=30)
    learner.train(benchmark.train_stream)
    plain = outputs(learner, benchmark.test_stream)
    learner.plugins.append(Flipping())
    flipped = outputs(learner, benchmark.test_stream)
    assert torch.equal(plain[:30], flipped[:30])
    assert (plain[30:].exp() - flipped[30:].exp()).abs().amax(1).min() > 1e-3


def test_a_hook_on_an_expert_sees_one_test_batch_at_a_time():
    benchmark, learner, sizes = blobs(1).benchmark(), strategy(eval_mb_size=20), []
    learner.train(benchmark.train_stream)
    learner.model.experts[0].register_forward_hook(lambda *given: sizes.append(len(given[-1])))
    learner.eval(benchmark.test_stream)
    assert sizes == [20, 20, 20]
