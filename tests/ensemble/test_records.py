"""What follows from a model being a set of frozen records."""

import gc
import weakref

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from toys import WIDTH, accuracy, blobs, inputs_of, outputs, strategy, trained

from tceem_avalanche import ExpertEnsemble, InDomainModel, Samples, TceemError, registry
from tceem_avalanche.data.source import Source
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.selectors.view import View
from tceem_avalanche.streams.stream import Stream

STREAM = blobs()
INPUTS = inputs_of(STREAM.test)


def test_evaluation_follows_a_selector_that_is_refitted_in_place():
    learner, benchmark = strategy(selector="ncm"), STREAM.benchmark()
    learner.train(benchmark.train_stream)
    before = outputs(learner, benchmark.test_stream)
    other = STREAM.train["b"]
    learner.model.tasks[0].in_domain.fit(View(Samples(other.inputs, 1 - other.labels), Pixels()))
    after = outputs(learner, benchmark.test_stream)
    assert (before.argmax(1) != after.argmax(1)).any()
    torch.testing.assert_close(after, learner.model(INPUTS))


def test_converting_one_model_leaves_another_that_shares_its_records():
    first = trained(STREAM)
    second, expected = ExpertEnsemble.of(first.records), first(INPUTS)
    assert second.to("cpu").records is first.records
    second.double()
    assert (
        second.experts[0][0].weight.dtype
        == second.tasks[0].in_domain.means[0].dtype
        == torch.double
    )
    assert torch.equal(first(INPUTS), expected)


def test_a_records_number_is_its_place_in_its_domain():
    model = ExpertEnsemble()
    for name, source in zip("aba", STREAM.train.values(), strict=True):
        model.adopt(name, nn.Linear(WIDTH, 2), source.inputs, source.labels)
    assert [task.number for task in model.tasks] == [1, 1, 2]


def test_a_cap_that_fails_leaves_the_model_as_it_was():
    learner, stream = strategy(expert="none", max_experts=1), STREAM.benchmark().train_stream
    learner.train(stream[0])
    records = learner.model.records
    with pytest.raises(TceemError, match="Cannot keep to 1"):
        learner.train(stream[1])
    assert learner.model.records is records and len(learner.model.experts) == 1


def test_nothing_of_a_forgotten_task_stays_alive():
    stream = blobs(12, size=20)
    ensemble = trained(stream, selector="subspace", train_epochs=1)
    for tasks in None, ensemble.task_names[:11]:
        ensemble.predict(INPUTS, tasks=tasks)
    task, shortlist = ensemble.tasks[0], derived(ensemble.records).shortlist
    parts = [weakref.ref(p) for p in (task, task.in_domain.outline, task.expert, shortlist)]
    del task, shortlist
    ensemble.forget("a")
    gc.collect()
    assert [part() for part in parts] == [None] * 4


def test_experts_may_share_a_frozen_module_which_is_stored_once(tmp_path):
    def backbone():
        return nn.Sequential(nn.Linear(WIDTH, 77), nn.BatchNorm1d(77)).requires_grad_(False)

    def on(shared):
        return lambda classes: nn.Sequential(shared, nn.Linear(77, classes))

    learner = strategy(expert=on(backbone()), fusion="hard", eval_every=1)
    learner.train((stream := STREAM.benchmark().train_stream)[0])
    first = learner.model.experts[0](INPUTS)
    learner.train(stream[1:])
    assert torch.equal(learner.model.experts[0](INPUTS), first)
    assert accuracy(learner.model, STREAM) > 0.9
    learner.model.save(path := tmp_path / "model")
    assert sum(tensor.shape == (77, WIDTH) for tensor in load_file(path).values()) == 1
    loaded = ExpertEnsemble.load(path, expert=on(backbone()))
    assert torch.equal(loaded(INPUTS), learner.model(INPUTS))
    trained(expert=lambda classes: on(backbone())(classes)).save(path)
    with pytest.raises(TceemError, match="saved weights differ"):
        ExpertEnsemble.load(path, expert=on(backbone()))


@pytest.mark.parametrize(
    ("group", "name", "options"),
    [
        ("selectors", "subspace", {"rank": -1}),
        ("selectors", "msp", {"calibration": "best"}),
        ("features", "tuned", {"blocks": 0}),
        ("experts", "mlp", {"hidden": 2.5}),
        ("fusions", "top-k", {"k": 0}),
        ("objectives", "gamblers", {"t": 1}),
    ],
)
def test_python_refuses_the_options_that_the_command_line_does(group, name, options):
    with pytest.raises(TceemError, match=f"Option {next(iter(options))}="):
        registry.load(group, name)(**options)


def test_any_in_domain_model_can_offer_a_rough_score():
    rows = []

    class Centre(InDomainModel):
        def fit(self, samples):
            self.centre = samples.features.mean(0)

        def score(self, samples):
            rows.append(len(samples))
            return -(samples.features - self.centre).norm(dim=1)

        def rough_score(self, samples):
            return -(samples.features - self.centre).abs().sum(1)

    stream = blobs(14, size=20)
    ensemble, inputs = trained(stream, selector=Centre(), train_epochs=1), inputs_of(stream.test)
    rows.clear()
    found = ensemble.predict(inputs).tasks
    assert sum(rows) == 5 * len(inputs)
    centres = torch.stack([source.inputs.mean(0) for source in stream.train.values()])
    assert (found == torch.cdist(inputs, centres).argmin(1)).float().mean() > 0.99


def test_gaps_between_class_numbers_change_no_answer():
    def spaced(part):
        return {name: Source(s.inputs, 100 * s.labels) for name, s in part.items()}

    dense = blobs(class_il=True)
    sparse = Stream(spaced(dense.train), spaced(dense.test), list(map(str, range(501))))
    found, expected = (trained(stream).predict(INPUTS) for stream in (sparse, dense))
    assert torch.equal(found.labels, 100 * expected.labels)
    torch.testing.assert_close(found.confidence, expected.confidence, atol=1e-4, rtol=0)
