"""Every plugin that Avalanche ships either works or is refused by name."""

import inspect
import pkgutil
from importlib import import_module

import pytest
import torch
from avalanche.benchmarks import benchmark_with_validation_stream
from avalanche.core import BasePlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import plugins
from toys import accuracy, blobs, foreign_benchmark, small_model, strategy, trained

from tceem_avalanche import TceemError
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations

STREAM = blobs(class_il=True)
MODULES = [
    import_module(f"{plugins.__name__}.{m.name}") for m in pkgutil.iter_modules(plugins.__path__)
]
SHIPPED = {
    name: cls
    for module in MODULES
    for name, cls in inspect.getmembers(module, inspect.isclass)
    if cls.__module__ == module.__name__ and issubclass(cls, BasePlugin)
}
WORKING = {
    "ReplayPlugin": lambda: plugins.ReplayPlugin(20),
    "TrainGeneratorAfterExpPlugin": plugins.TrainGeneratorAfterExpPlugin,
}
#: Every strategy has the first, the second cannot be built, and the others have tests of their own.
ELSEWHERE = {"Clock", "CheckpointPlugin", "EarlyStoppingPlugin", "LRSchedulerPlugin"}


@pytest.mark.parametrize("name", sorted(SHIPPED.keys() - ELSEWHERE))
def test_each_works_or_is_refused_by_name(name):
    if name in WORKING:
        with without_deprecations():
            assert accuracy(trained(STREAM, plugins=[WORKING[name]()], fusion="hard"), STREAM) > 0.9
        return
    learner = strategy(plugins=[SHIPPED[name].__new__(SHIPPED[name])])
    with pytest.raises(TceemError, match=f"^{name} .* Leave the plugin out"):
        learner.train(STREAM.benchmark().train_stream)
    assert not learner.model.tasks


@pytest.mark.filterwarnings("ignore:stream generator will be", "ignore:Metric .* not computed yet")
def test_early_stopping_follows_the_expert_and_not_the_ensemble_before_it():
    def slow(parameters):
        return torch.optim.Adam(parameters, 0.003)

    stream = blobs(1, size=200, class_il=True)
    benchmark = benchmark_with_validation_stream(foreign_benchmark(stream), 0.3, seed=0)
    evaluator = quiet_evaluator(accuracy_metrics(stream=True))
    options = {"optimizer": slow, "eval_every": 1, "train_epochs": 20, "evaluator": evaluator}
    # The ensemble is perfect on this data already, so a new expert can only draw level with it.
    learner = strategy(
        ensemble=trained(stream), plugins=[plugins.EarlyStoppingPlugin(2, "valid")], **options
    )
    learner.train(benchmark.train_stream[0], eval_streams=[benchmark.valid_stream])
    test = stream.test["a"]
    assert (learner.model.experts[1](test.inputs).argmax(1) == test.labels).float().mean() > 0.95
    assert learner.clock.train_exp_epochs < 20


@pytest.mark.filterwarnings("ignore:stream generator will be")
def test_a_scheduler_that_watches_the_validation_loss_sees_the_experts():
    seen = []

    class Watching(torch.optim.lr_scheduler.ReduceLROnPlateau):
        def step(self, metrics):
            seen.append(float(metrics))

    benchmark = benchmark_with_validation_stream(foreign_benchmark(STREAM.first(1)), 0.3, seed=0)
    optimizer = torch.optim.SGD(small_model(2).parameters(), lr=0.01)
    plugin = plugins.LRSchedulerPlugin(Watching(optimizer), metric="val_loss")
    learner = strategy(optimizer=optimizer, plugins=[plugin], eval_every=1)
    learner.train(benchmark.train_stream[0], eval_streams=[benchmark.valid_stream])
    inputs, labels, *_ = next(
        iter(torch.utils.data.DataLoader(benchmark.valid_stream[0].dataset, 99))
    )
    loss = torch.nn.functional.cross_entropy(learner.model.experts[0](inputs), labels)
    assert seen[-1] == pytest.approx(float(loss), rel=1e-4)
