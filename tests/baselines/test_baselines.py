from dataclasses import replace

import pytest
import torch
from avalanche import training
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import BiCPlugin, LwFPlugin, SynapticIntelligencePlugin
from fitting import STREAM, fit, weights
from torch import nn
from toys import WIDTH, blobs, small_model, stateful_model

from tceem_avalanche.baselines import BASELINES, repairs
from tceem_avalanche.baselines.slda import BatchedStreamingLDA
from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation import retained_bytes
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.loading import BatchedLoading


def test_unrepaired_si_equals_naive():
    stock = fit(training.Naive, plugins=[SynapticIntelligencePlugin(100.0)])
    assert torch.equal(weights(stock), weights(fit(training.Naive)))


def test_lwfs_teacher_is_in_eval_mode_only_when_repaired():
    for plugin, is_training in (LwFPlugin(), True), (repairs.LwF(), False):
        fit(training.Naive, make_model=stateful_model, plugins=[plugin])
        assert plugin.lwf.prev_model.training == is_training


def test_bic_runs_only_when_repaired_and_then_learns_a_bias():
    stream = blobs(class_il=True)
    with pytest.raises(AttributeError):
        fit(training.Naive, stream, plugins=[BiCPlugin(60)])
    fit(training.Naive, stream, plugins=[plugin := repairs.BiC(60)])
    assert plugin.bias_layer.clss.tolist() == [4, 5]
    assert plugin.bias_layer.alpha != 1


def test_bic_distils_each_samples_old_classes_also_when_classes_come_back():
    stream = blobs(4, class_il=True)
    stream.train["d"].labels[::2] = 4  # a class of the experience before, whose other is gone
    strategy = fit(training.Naive, stream, plugins=[plugin := repairs.BiC(60)])
    strategy.experience = stream.benchmark().train_stream[3]
    inputs = stream.test["a"].inputs
    strategy.mbatch, strategy.mb_output = [inputs], torch.randn(len(inputs), 8)
    old = [0, 1, 2, 3, 5]
    teacher = (plugin.bias_layer(plugin.model_old(inputs))[:, old] / 2).softmax(1)
    expected = -(teacher * (strategy.mb_output[:, old] / 2).log_softmax(1)).sum(1).mean()
    torch.testing.assert_close(plugin.make_distillation_loss(strategy), expected)


def test_batched_slda_equals_avalanches():
    def build(cls):
        return lambda model, optimizer, **common: cls(
            slda_model=nn.Flatten(), input_size=WIDTH, num_classes=2, **common
        )

    ours, stock = fit(build(BatchedStreamingLDA)), fit(build(training.StreamingLDA))
    torch.testing.assert_close(
        (ours.muK, ours.Sigma), (stock.muK, stock.Sigma), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["naive", "replay", "cumulative", "gdumb", "joint"])
def test_batched_loading_changes_no_weight(name):
    build = BASELINES[name].build
    fast = weights(fit(build, extra=[BatchedLoading()]))
    assert torch.equal(fast, weights(fit(build)))


def test_retained_bytes_are_the_model_and_the_stored_samples():
    model = 4 * len(weights(naive := fit(training.Naive)))
    assert retained_bytes(naive) == model
    assert retained_bytes(fit(BASELINES["gem"].build, memory=30)) == model + 3 * 15 * (
        4 * WIDTH + 16
    )
    assert 2900 < retained_bytes(fit(BASELINES["replay"].build, bytes=3000)) <= 3000


class Batches(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.inputs = []

    def after_forward(self, strategy, **kwargs):
        self.inputs.append(strategy.mb_x)


def test_der_replays_from_a_memory_smaller_than_a_batch():
    fit(BASELINES["der"].build, memory=6, extra=[seen := Batches()])
    assert [len(seen.inputs[step]) for step in (0, -1)] == [10, 16]


def test_agems_reference_batches_are_mixed_although_the_data_is_sorted():
    (plugin, *_) = fit(BASELINES["agem"].build, by_class(STREAM), sample=20).plugins
    with seeded(0):
        assert all(len(plugin.sample_from_memory()[1].unique()) == 2 for _ in range(20))


def test_gem_forwards_no_more_than_a_batch():
    sizes = []

    def watched(classes):
        model = small_model(classes)
        model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        return model

    fit(BASELINES["gem"].build, make_model=watched)
    assert max(sizes) == 10


def test_mas_leaves_batch_norm_as_training_left_it():
    stream = by_class(STREAM).first(1)
    mas, naive = (fit(BASELINES[n].build, stream, stateful_model).model for n in ("mas", "naive"))
    torch.testing.assert_close(mas.state_dict(), naive.state_dict())


def test_mas_goes_on_at_a_loss_of_zero():
    found = fit(BASELINES["mas"].build, criterion=lambda outputs, _: 0 * outputs.sum())
    assert torch.equal(weights(found), weights(fit(training.Naive, train_epochs=0)))


def test_ewcs_importances_do_not_grow_when_the_data_is_sorted():
    def total(stream):
        strategy = fit(BASELINES["ewc"].build, stream, train_epochs=0, train_mb_size=100)
        return sum(v.data.sum().item() for v in strategy.plugins[0].importances[0].values())

    stream = blobs(1, size=1000)
    assert total(by_class(stream)) == pytest.approx(total(stream), rel=0.2)


def test_generative_replay_makes_signed_inputs_and_keeps_what_naive_forgets():
    stream = blobs(1, size=40)
    first = stream.train["a"]
    # Near the first task, with its labels the other way round.
    stream.train["b"] = Source(first.inputs + 1.5, 1 - first.labels)
    kept = fit(BASELINES["generative-replay"].build, stream, train_epochs=20)
    lost = fit(training.Naive, stream, train_epochs=20)
    with seeded(0):
        made = kept.generator_strategy.model.eval().generate(50)
    assert made.min() < -1
    right = [(s.model(first.inputs).argmax(1) == first.labels).float().mean() for s in (kept, lost)]
    assert right[0] > 0.9 and right[1] < 0.7


def by_class(stream):
    train = {name: part.subset(part.labels.argsort()) for name, part in stream.train.items()}
    return replace(stream, train=train)
