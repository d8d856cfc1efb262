import copy
import math

import dill
import pytest
import torch
from avalanche.benchmarks import benchmark_from_datasets, benchmark_with_validation_stream
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.checkpointing import maybe_load_checkpoint, save_checkpoint
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import MTSimpleMLP
from avalanche.training.plugins import (
    EarlyStoppingPlugin,
    EWCPlugin,
    LRSchedulerPlugin,
    ReplayPlugin,
)
from safetensors import safe_open
from torch import nn
from torch.utils.data import TensorDataset
from toys import (
    WIDTH,
    Outputs,
    accuracy,
    blobs,
    foreign_benchmark,
    inputs_of,
    outputs,
    small_model,
    stateful_model,
    strategy,
    trained,
)

from tceem_avalanche import InDomainModel, TceemError
from tceem_avalanche.data.source import Source
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast, ShiftAtMost
from tceem_avalanche.evaluation import routing_metrics
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.state import contents, walk
from tceem_avalanche.streams.stream import Stream

STREAM = blobs()
INPUTS = inputs_of(STREAM.test)


def experience(inputs, labels):
    source = Source(inputs, labels)
    return Stream({"new": source}, {"new": source}, ["0", "1"]).benchmark().train_stream[0]


def plain_benchmark(inputs, labels):
    """Avalanche's barest kind: no task labels and no targets."""
    return benchmark_from_datasets(train=[AvalancheDataset([TensorDataset(inputs, labels)])])


def test_earlier_experts_stay_bit_identical():
    learner, benchmark = strategy(expert=stateful_model), STREAM.benchmark()
    learner.train(benchmark.train_stream[0])
    before = copy.deepcopy(learner.model.experts[0].state_dict())
    for later in benchmark.train_stream[1:]:
        learner.train(later)
        learner.eval(benchmark.test_stream)
    learner.model.train()(INPUTS)
    after = learner.model.experts[0].state_dict()
    assert "1.running_mean" in after
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_one_seed_gives_one_result_whatever_is_evaluated_meanwhile():
    plain = trained(expert=stateful_model)
    torch.rand(5)
    watched = trained(expert=stateful_model, eval_every=1)
    assert torch.equal(plain(INPUTS), watched(INPUTS))
    assert not torch.equal(plain(INPUTS), trained(expert=stateful_model, seed=1)(INPUTS))


def test_the_strategy_lets_go_of_the_data():
    learner, benchmark = strategy(), STREAM.benchmark()
    learner.train(benchmark.train_stream)
    learner.eval(benchmark.test_stream)
    assert not any(isinstance(held, Source) for held in walk(learner, contents))


def test_evaluation_changes_no_state(tmp_path):
    learner, benchmark = strategy(expert=stateful_model), STREAM.benchmark()
    learner.train(benchmark.train_stream[:2])
    learner.model.save(tmp_path / "before")
    generator = torch.get_rng_state()
    learner.eval(benchmark.test_stream)
    learner.model.save(tmp_path / "after")
    assert torch.equal(generator, torch.get_rng_state())
    before, after = (safe_open(tmp_path / name, "pt").metadata() for name in ("before", "after"))
    assert before["sha256"] == after["sha256"]


def test_evaluation_agrees_with_calling_the_ensemble():
    learner, benchmark = strategy(eval_mb_size=7), STREAM.benchmark()
    for one in benchmark.train_stream:
        learner.train(one)
        torch.testing.assert_close(
            outputs(learner, benchmark.test_stream), learner.model(INPUTS), atol=1e-3, rtol=1e-4
        )


def test_a_plugin_that_changes_test_inputs_is_obeyed():
    class Negate(SupervisedPlugin):
        def before_eval_forward(self, strategy, **kwargs):
            strategy.mb_x.neg_()

    learner, benchmark = strategy(plugins=[Negate()]), STREAM.benchmark()
    learner.train(benchmark.train_stream)
    torch.testing.assert_close(outputs(learner, benchmark.test_stream), learner.model(-INPUTS))


def test_task_labels_change_no_prediction():
    stream, results = blobs(class_il=True), []
    for task_labels in False, True:
        learner, benchmark = strategy(), foreign_benchmark(stream, task_labels=task_labels)
        learner.train(benchmark.train_stream)
        results.append(outputs(learner, benchmark.test_stream))
    assert torch.equal(*results)
    assert accuracy(learner.model, stream) > 0.95


def test_an_expert_never_votes_for_a_class_it_has_not_seen():
    stream = blobs(class_il=True)
    probabilities = trained(stream, selector="single:task=1")(inputs_of(stream.test)).exp()
    assert probabilities[:, [0, 1, 4, 5]].max() < 1e-9


def test_a_benchmark_without_task_labels_or_targets():
    learner, source = strategy(), STREAM.train["a"]
    benchmark = plain_benchmark(source.inputs, source.labels)
    learner.train(benchmark.train_stream)
    assert torch.equal(outputs(learner, benchmark.train_stream).argmax(1), source.labels)


def test_output_is_uniform_before_the_first_task():
    benchmark = blobs(class_il=True).benchmark()
    found = outputs(strategy(), benchmark.test_stream)
    torch.testing.assert_close(found, torch.full((180, 6), -math.log(6)))


def test_evaluation_during_training_is_that_of_the_model_if_training_ended_there():
    benchmark, seen = blobs(class_il=True).benchmark(), Outputs()
    learner = strategy(plugins=[seen], eval_every=1, fusion="hard")
    for one in benchmark.train_stream:
        learner.train(one, eval_streams=[benchmark.test_stream])
        before, first, _, last = map(torch.cat, zip(*[iter(seen.seen[-12:])] * 3, strict=True))
        assert torch.equal(last, outputs(learner, benchmark.test_stream))
        assert not torch.equal(first, last)
    assert torch.equal(before[:120].argmax(1), first[:120].argmax(1))


@pytest.mark.filterwarnings("ignore:stream generator will be", "ignore:Metric .* not computed yet")
def test_validation_stream_and_early_stopping():
    benchmark = benchmark_with_validation_stream(
        foreign_benchmark(stream := blobs(class_il=True)), 0.2
    )
    learner = strategy(
        plugins=[EarlyStoppingPlugin(1, "valid")],
        evaluator=quiet_evaluator(accuracy_metrics(stream=True)),
        eval_every=1,
        train_epochs=30,
    )
    for train, valid in zip(benchmark.train_stream, benchmark.valid_stream, strict=True):
        learner.train(train, eval_streams=[valid])
    assert learner.clock.train_iterations < 3 * 30 * 3 / 2
    assert accuracy(learner.model, stream) > 0.9


def test_a_scheduler_stays_bound_to_an_optimizer_object():
    rates = []

    class Rates(SupervisedPlugin):
        def before_training_epoch(self, strategy, **kwargs):
            rates.append(strategy.optimizer.param_groups[0]["lr"])

    optimizer = torch.optim.SGD(small_model(2).parameters(), lr=0.4)
    scheduler = LRSchedulerPlugin(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))
    ensemble = trained(
        optimizer=optimizer, plugins=[scheduler, Rates()], selector="ncm", fusion="hard"
    )
    assert rates == [0.4, 0.2, 0.1] * 3
    assert accuracy(ensemble, STREAM) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": nn.CrossEntropyLoss(torch.arange(1.0, 7), label_smoothing=0.1)},
        {"plugins": [ReplayPlugin(20)]},
        {"members": 3},
        {"expert": stateful_model, "train_mb_size": 59, "train_epochs": 10},
        {"expert": "mlp:hidden=8:features=lifted"},
    ],
)
def test_usual_choices_work_in_class_il(options):
    stream = blobs(class_il=True)
    with without_deprecations():
        assert accuracy(trained(stream, fusion="hard", **options), stream) > 0.9


def test_oracle_knows_the_test_sets_of_a_foreign_benchmark():
    benchmark = foreign_benchmark(blobs(class_il=True, noise=5))
    learner = strategy(selector="oracle", evaluator=quiet_evaluator(routing_metrics()))
    learner.train(benchmark.train_stream)
    assert learner.eval(benchmark.test_stream)["RoutingError_Stream/eval_phase/test_stream"] == 0


class SometimesNaN(InDomainModel):
    def fit(self, samples):
        self.value = math.nan if samples.features.mean() > 50 else 0.0

    def score(self, samples):
        return samples.features[:, 0] + self.value


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (plain_benchmark(torch.zeros(0, WIDTH), torch.zeros(0)).train_stream[0], "is empty"),
        (experience(torch.full((9, WIDTH), math.nan), torch.arange(9) % 2), "NaN or infinite"),
        (experience(torch.ones(9, WIDTH + 1), torch.arange(9) % 2), r"shape \(13,\)"),
        (experience(torch.full((9, WIDTH), 99.0), torch.arange(9) % 2), "SometimesNaN gave NaN"),
        (experience(torch.ones(9, WIDTH), torch.arange(9) % 2 * 10**6), "class number 1,000,000"),
        (plain_benchmark(torch.ones(9, WIDTH), torch.eye(9).long()).train_stream[0], "Multi-label"),
    ],
)
def test_a_bad_experience_leaves_the_ensemble_as_it_was(bad, message):
    learner, benchmark = strategy(selector=SometimesNaN()), STREAM.benchmark()
    learner.train(benchmark.train_stream[0])
    before = learner.model(INPUTS)
    with pytest.raises(TceemError, match=message):
        learner.train(bad)
    assert torch.equal(learner.model(INPUTS), before)
    learner.train(benchmark.train_stream[1:])
    assert torch.equal(learner.model(INPUTS), trained(selector=SometimesNaN())(INPUTS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selector": "lfo"}, "Unknown selector 'lfo'.*Choose from: .*lof, mahalanobis"),
        ({"features": "pixel"}, "Did you mean 'pixels'"),
        ({"fusion": "best"}, "Choose from: .*hard"),
        ({"selector": "lof:neighbors=0"}, "greater than 0"),
        ({"expert": small_model(2)}, "must make a new model"),
        ({"expert": None, "model": small_model(2)}, "In place of Avalanche's model argument"),
        ({"expert": lambda: small_model(2)}, "does not take just that number"),
        ({"expert": lambda _: MTSimpleMLP()}, "single head"),
        ({"plugins": [EWCPlugin(1)]}, "EWCPlugin works on one model"),
        ({"expert": lambda _: small_model(10)}, "asked for 2 outputs"),
        ({"expert": lambda _, same=small_model(2): same}, "frozen expert"),  # noqa: B008
    ],
)
def test_wrong_arguments_are_explained(options, message):
    with pytest.raises(TceemError, match=message):
        trained(**options)


@pytest.mark.parametrize("selector", ["subspace", "lof", "mahalanobis", "ridge"])
@pytest.mark.parametrize("size", [1, 4, 30])
def test_one_class_and_tiny_experiences(selector, size):
    learner = strategy(selector=selector)
    learner.train(STREAM.benchmark().train_stream[0])
    inputs = 9 + 0.1 * torch.randn(size, WIDTH, generator=torch.Generator().manual_seed(0))
    learner.train(experience(inputs, torch.ones(size, dtype=torch.long)))
    assert learner.model.predict(inputs).labels.tolist() == [1] * size
    assert learner.model(INPUTS).isfinite().all()


@pytest.mark.parametrize("precondition", [AccuracyAtLeast(0.99), ShiftAtMost(0.5)])
def test_a_served_experience_gets_no_expert(precondition):
    big, new = blobs(size=300), blobs(class_il=True, size=300).train["b"]
    again = big.test["a"]
    train = {"a": big.train["a"], "again": again, "new": Source(again.inputs, new.labels)}
    train["shifted"] = Source(again.inputs + 1, 1 - again.labels)
    ensemble = trained(Stream(train, train, list("0123")), precondition=precondition)
    assert ensemble.task_names == ["a", "new", "shifted"]


def test_a_stream_that_numbers_the_classes_differently_is_refused():
    other = Stream({"new": STREAM.train["a"]}, STREAM.test, ["1", "0"])
    with pytest.raises(TceemError, match="numbers its classes"):
        trained(other, ensemble=trained())


def test_a_selector_sees_no_labels_and_no_task_at_prediction():
    seen = []

    class Spy(SometimesNaN):
        def score(self, samples):
            seen.append((hasattr(samples, "labels"), samples.true_task))
            return super().score(samples)

    learner, benchmark = strategy(selector=Spy()), STREAM.benchmark()
    learner.train(benchmark.train_stream)
    learner.eval(benchmark.test_stream)
    assert set(seen) == {(False, None)}


@pytest.mark.filterwarnings("ignore:Cannot locate reference to .*Adam")
def test_avalanches_checkpoint_resumes_as_one_run(tmp_path, monkeypatch):
    monkeypatch.setitem(dill.settings, "byref", True)
    learner, benchmark = strategy(), STREAM.benchmark()
    learner.train(benchmark.train_stream[0])
    learner.eval(benchmark.test_stream)
    save_checkpoint(learner, tmp_path / "checkpoint")
    resumed, done = maybe_load_checkpoint(strategy(), tmp_path / "checkpoint")
    resumed.train(benchmark.train_stream[done:])
    assert done == 1 and torch.equal(resumed.model(INPUTS), trained()(INPUTS))
