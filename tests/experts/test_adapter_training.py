import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid
from tiny_photos import IMAGES, Counted, backbone, colours
from toys import trained

from tceem_avalanche import ExpertEnsemble, Samples, TceemError, learn
from tceem_avalanche.data.source import Source
from tceem_avalanche.devices import can_pack
from tceem_avalanche.experts import adapter_training
from tceem_avalanche.experts.adapters import Adapter
from tceem_avalanche.experts.architectures import AutoExpert
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.inference import adapted
from tceem_avalanche.learning import adapting
from tceem_avalanche.state import nbytes
from tceem_avalanche.streams.stream import Stream


def digits(count, tint=0.0):
    """Some of scikit-learn's digits, in a seeded order, each under a random colour."""
    generator, data = torch.Generator().manual_seed(0), load_digits()
    rows = torch.randperm(len(data.target), generator=generator)[:count]
    images = torch.tensor(data.images[:, None] / 16).float()[rows]
    colours = torch.rand(count, 3, 1, 1, generator=generator)
    return (1 - tint) * images + tint * colours, torch.tensor(data.target)[rows]


def test_the_strategy_trains_adapters_beside_several_members():
    sources = {"a": Source(*colours(60))}
    stream = Stream(sources, sources, ["0", "1"])
    ensemble = trained(stream, expert="adapter:epochs=1", features=backbone(), members=2)
    assert len(ensemble.tasks[0].adapters) == 1


def test_images_that_are_too_many_to_hold_are_read_batch_by_batch(monkeypatch):
    images, labels = colours(100)
    architecture = Adapter(backbone(), epochs=2).prepare(Samples(images))
    found = []
    for room, passes in (2**29, 2), (2**16, 3):
        monkeypatch.setattr(adapter_training, "HELD_BYTES", room)
        torch.manual_seed(0)
        samples = Samples(counted := Counted(images), labels)
        found.append(adapter_training.trained_adapters(architecture, samples))
        assert counted.count == passes * len(images) and counted.largest <= 32
    torch.testing.assert_close(found[0].ups, found[1].ups)


@pytest.mark.skipif(not can_pack(torch.zeros(0)), reason="it rests on oneDNN")
def test_adapters_train_to_the_same_bits_on_any_number_of_threads():
    samples, found = Samples(*digits(48)), []
    architecture = Adapter(backbone(), epochs=1).prepare(samples)
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            torch.manual_seed(0)
            found.append(adapter_training.trained_adapters(architecture, samples).ups)
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_a_task_on_the_default_backbone_costs_under_two_megabytes():
    frozen = Timm(size=28, pretrained=False).prepare(Samples(IMAGES))
    assert nbytes(Adapters.initial(frozen, Adapter().rank)) < 2e6


def test_what_cannot_have_adapters_is_refused_by_name():
    with pytest.raises(TceemError, match="test_resnet is none"):
        Adapter(backbone("test_resnet")).prepare(Samples(IMAGES))


@pytest.fixture(scope="module")
def tinted():
    """A model of digits whose adapters move the features far, and new images for it."""
    images, labels = digits(900, tint=0.7)
    model = ExpertEnsemble(features=backbone())
    learn(model, images[:400], labels[:400], expert="adapter:epochs=3:lr=3e-3", epochs=1)
    return model, images, labels


def test_adapters_bring_new_images_nearer_to_their_frozen_class_means(tinted):
    model, images, labels = tinted
    [both] = adapted.adapted_backbones(model.tasks)
    nearest = NearestCentroid().fit(both.frozen(images[:400]), labels[:400])
    before, after = (
        nearest.score(one(images[400:]), labels[400:]) for one in (both.frozen, both.folded)
    )
    assert after > before + 0.1


def test_a_domains_own_images_stay_familiar_under_its_adapters(tinted):
    model, images, _ = tinted
    assert (model.predict(images[400:]).familiarity < 0.05).float().mean() <= 0.05


@pytest.mark.parametrize(
    ("case", "is_tried"), [("small", False), ("easy", False), ("mislabelled", True), ("gain", True)]
)
def test_by_default_adapters_are_kept_only_where_they_pay(case, is_tried, monkeypatch):
    trials, train = [], adapting.trained_adapters
    monkeypatch.setattr(adapting, "trained_adapters", lambda *a: trials.append(1) or train(*a))
    if case == "gain":  # a random backbone has nothing to gain
        monkeypatch.setattr(adapting, "shows_gain", lambda *_: True)
    torch.manual_seed(0)
    images, labels = colours(499 if case == "small" else 500)
    labels = (
        (images[:, 0, -1, -1] > 0.5).long()
        if case == "easy"
        else labels[torch.randperm(len(labels))]
    )
    samples = Samples(images, labels)
    architecture = AutoExpert(backbone()).chosen_for(samples).prepare(samples)
    found = adapting.adapters_for(architecture, samples)
    assert (len(trials), len(found)) == (is_tried, case == "gain")


def test_a_gain_is_fewer_errors_and_more_than_chance():
    targets = torch.zeros(100, dtype=torch.long)

    def answers(errors, confidence=0.9):
        true = torch.where(torch.arange(100) < errors, 1 - confidence, confidence)
        return torch.stack([true, 1 - true], 1)

    assert adapting.shows_gain(answers(20), answers(10), targets)
    assert not adapting.shows_gain(answers(20), answers(19), targets)
    assert not adapting.shows_gain(answers(20), answers(18).flip(0), targets)
    assert not adapting.shows_gain(answers(5, 0.6), answers(5, 0.9), targets)  # only more sure
