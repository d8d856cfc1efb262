import pytest
import torch
from avalanche import training
from avalanche.training.plugins import BiCPlugin, LwFPlugin, SynapticIntelligencePlugin
from torch import nn
from torch.nn.utils import parameters_to_vector
from toys import WIDTH, blobs, small_model, stateful_model

from tceem_avalanche.baselines import BASELINES, repairs
from tceem_avalanche.baselines.slda import BatchedStreamingLDA
from tceem_avalanche.evaluation import retained_bytes
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.options import parameters
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.loading import BatchedLoading

STREAM = blobs(size=40)


def fit(build, stream=STREAM, make_model=small_model, extra=(), **options):
    with seeded(0), without_deprecations():
        model = make_model(len(stream.classes))
        if "stream" in parameters(build):
            options["stream"] = stream
        strategy = build(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.05),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=10,
            train_epochs=2,
            eval_mb_size=50,
            device="cpu",
            evaluator=quiet_evaluator(),
            **options,
        )
        strategy.plugins.extend(extra)
        strategy.train(stream.benchmark().train_stream)
    return strategy


def weights(strategy):
    return parameters_to_vector(strategy.model.parameters())


@pytest.mark.parametrize("name", [name for name in BASELINES if name not in ("naive", "slda")])
def test_each_baseline_differs_from_naive(name):
    build = BASELINES[name].build
    options = {"memory": 30} if "memory" in parameters(build) else {}
    options |= {"strength": 1.0} if "strength" in parameters(build) else {}
    found = weights(fit(build, **options))
    assert found.isfinite().all()
    assert not torch.allclose(found, weights(fit(training.Naive)), atol=1e-6)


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
