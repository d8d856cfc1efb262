import copy
import pickle
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid
from timm.models.vision_transformer import Block
from toys import trained

from tceem_avalanche import ExpertEnsemble, Samples, TceemError, combine, export_onnx, learn
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.data.samples import LazyInputs
from tceem_avalanche.data.source import Source
from tceem_avalanche.devices import can_pack, full_precision
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.experts import adapter_training
from tceem_avalanche.experts.adapters import Adapter
from tceem_avalanche.experts.architectures import AutoExpert
from tceem_avalanche.features.low_rank import Adapters, blocks_of
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.inference import adapted
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.predicting import predict
from tceem_avalanche.learning import adapting
from tceem_avalanche.state import nbytes
from tceem_avalanche.streams.stream import Stream


def colours(count, domain=0, seed=0):
    """The class is the parity of the bright channels, and a domain has its own dark quarter."""
    generator = torch.Generator().manual_seed(10 * seed + domain)
    bright = torch.randint(2, (count, 3, 1, 1), generator=generator)
    images = 0.2 + 0.5 * bright + 0.1 * torch.rand(count, 3, 32, 32, generator=generator)
    images[:, :, 16 * domain : 16 * domain + 16, :16] = 0
    return images, bright.flatten(1).sum(1) % 2


IMAGES, LABELS = map(torch.cat, zip(colours(10, 0, 1), colours(10, 1, 1), strict=True))


class Counted(LazyInputs):
    """Images that count how many of them have been read in batches."""

    def __init__(self, images):
        self.images, self.count, self.largest = images, 0, 0

    def __len__(self):
        return len(self.images)

    def read(self, rows):
        self.count += len(rows) * (len(rows) > 1)
        self.largest = max(self.largest, len(rows))
        return self.images[rows]

    def known_statistics(self, rows):
        return image_statistics(self.images[rows])


def digits(count, tint=0.0):
    """Some of scikit-learn's digits, in a seeded order, each under a random colour."""
    generator, data = torch.Generator().manual_seed(0), load_digits()
    rows = torch.randperm(len(data.target), generator=generator)[:count]
    images = torch.tensor(data.images[:, None] / 16).float()[rows]
    colours = torch.rand(count, 3, 1, 1, generator=generator)
    return (1 - tint) * images + tint * colours, torch.tensor(data.target)[rows]


def backbone(model="test_vit", **options):
    return Timm(model, 32, pretrained=False, **options)


def learned(*domains, expert="adapter:epochs=2", new_classes=False):
    model = ExpertEnsemble(features=backbone())
    for domain in domains:
        images, labels = colours(60, domain)
        labels += 2 * domain * new_classes
        learn(model, images, labels, domain="ab"[domain], expert=expert, epochs=4)
    return model


def random_adapters(frozen, rank):
    start = Adapters.initial(frozen, rank)
    return Adapters(start.downs, [torch.randn_like(up) / 10 for up in start.ups])


def changed_by_hand(frozen, parts):
    changed = copy.deepcopy(frozen)
    layers = [x for block in changed.network[1].blocks for x in (block.attn.qkv, block.mlp.fc2)]
    for part in parts:
        for layer, down, up in zip(layers, part.downs, part.ups, strict=True):
            layer.weight += up @ down / len(parts)
    return changed


@pytest.fixture(scope="module")
def model():
    return learned(0, 1)


@pytest.fixture(scope="module")
def class_il():
    return learned(0, 1, new_classes=True)


@pytest.fixture(scope="module")
def apart():
    return [learned(0), learned(1)]


@pytest.mark.parametrize("middle", [True, False])
def test_the_mean_of_adapters_acts_as_a_backbone_with_the_mean_weight_change(middle):
    torch.manual_seed(0)
    frozen = backbone(middle=middle, precision="fp32").prepare(Samples(IMAGES))
    parts, before = [random_adapters(frozen, rank) for rank in (2, 8, 3)], frozen(IMAGES)
    expected, mean = changed_by_hand(frozen, parts)(IMAGES), Adapters.mean(parts)
    folded = mean.folded_into(frozen)(IMAGES)
    beside = frozen.encode(frozen.embed(IMAGES), mean.beside(blocks_of(frozen)))
    assert (expected - before).abs().max() > 0.01
    torch.testing.assert_close(folded, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(beside, expected, atol=1e-5, rtol=0)
    assert torch.equal(Adapters.mean(parts[::-1]).folded_into(frozen)(IMAGES), folded)
    assert torch.equal(frozen(IMAGES), before)


def test_among_classes_of_their_own_prediction_is_one_pass_through_the_mean(class_il, monkeypatch):
    model, frozen = class_il, class_il.records.features
    changed = changed_by_hand(frozen, [own for task in model.tasks for own in task.adapters])
    rows, forward = Counter(), Block.forward

    def counting(self, tokens, *more, **options):
        rows[self.norm1] += len(tokens)
        return forward(self, tokens, *more, **options)

    with full_precision():  # so that no close call is answered twice
        view = adapted.seen_through(adapted.adapted_backbones(model.tasks), Samples(IMAGES))
        torch.testing.assert_close(view.features_of(frozen), changed(IMAGES), atol=1e-5, rtol=0)
        monkeypatch.setattr(Block, "forward", counting)
        model.predict(IMAGES)
    assert list(rows.values()) == [len(IMAGES)] * 6


@pytest.mark.parametrize("fusion", ["shared", "calibrated"])
@pytest.mark.parametrize("ranks", [((2,), (8, 3)), ((), (4,))])
def test_among_shared_classes_an_input_passes_its_own_domains_adapters(model, ranks, fusion):
    def with_adapters(parts):
        tasks = tuple(replace(t, adapters=p) for t, p in zip(model.tasks, parts, strict=True))
        return replace(model.records, tasks=tasks, fusion=ExpertEnsemble(fusion=fusion).fusion)

    torch.manual_seed(0)
    frozen = model.records.features
    parts = [tuple(random_adapters(frozen, rank) for rank in own) for own in ranks]
    records, plain = with_adapters(parts), with_adapters([(), ()])
    with full_precision(), torch.no_grad():
        batch = Batch(records, derived(records), Samples(IMAGES))
        features = batch.routed_by(torch.eye(2).repeat(10, 1)).view.features_of(frozen)
        expected = changed_by_hand(frozen, parts[0])(IMAGES)
        expected[1::2] = changed_by_hand(frozen, parts[1])(IMAGES[1::2])
        found, unadapted = (predict(one, Samples(IMAGES)) for one in (records, plain))
    torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)
    # Routing and familiarity are the frozen backbone's, as is the answer of a domain without any.
    torch.testing.assert_close(found.membership, unadapted.membership)
    torch.testing.assert_close(found.familiarity, unadapted.familiarity)
    is_same = torch.isclose(found.log_probs, unadapted.log_probs, atol=1e-4).all(1)
    assert is_same.tolist() == [not ranks[task] for task in found.tasks]
    assert len(found.tasks.unique()) == 2


def test_a_record_keeps_the_statistics_of_the_frozen_backbone(model):
    for task, plain in zip(model.tasks, learned(0, 1, expert="head").tasks, strict=True):
        assert task.adapters and not plain.adapters
        assert torch.equal(task.statistics[0][2].means, plain.statistics[0][2].means)


def test_order_saving_forgetting_and_combining_keep_the_answers(model, apart, tmp_path):
    model.save(tmp_path / "model")
    loaded = ExpertEnsemble.load(tmp_path / "model")
    assert torch.equal(loaded(IMAGES), model(IMAGES))
    torch.testing.assert_close(combine(*apart[::-1])(IMAGES), model(IMAGES))
    torch.testing.assert_close(model.predict(IMAGES, tasks=["b"]).log_probs, apart[1](IMAGES))
    assert torch.equal(pickle.loads(pickle.dumps(model))(IMAGES), model(IMAGES))
    loaded.forget("a")
    assert torch.equal(loaded(IMAGES), apart[1](IMAGES))


def test_an_export_holds_one_backbone_and_answers_as_float32_does(model, class_il, tmp_path):
    # A third domain with classes of its own, so that both passes have adapters.
    other = replace(class_il.tasks[1], name="c", extractor=model.records.features)
    names = class_il.records.class_names
    model = ExpertEnsemble.of(
        replace(model.records, tasks=(*model.tasks, other), class_names=names)
    )
    export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {"inputs": IMAGES.numpy()})
    with full_precision():
        torch.testing.assert_close(torch.tensor(found), model(IMAGES).exp(), atol=2e-3, rtol=0)
    layer = blocks_of(model.records.features)[0].mlp.fc1.weight
    stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "model.onnx").graph.initializer)
    assert sum(one.size == layer.numel() and one.max() == layer.max() for one in stored) == 1


@pytest.mark.usefixtures("brief_merges")
def test_merging_keeps_the_mean_as_it_was(class_il, tmp_path):
    merged = ExpertEnsemble.of(class_il.records)
    merged.merge(["a", "b"])
    merged.save(tmp_path / "model")
    loaded = ExpertEnsemble.load(tmp_path / "model")
    [before], [after] = (adapted.adapted_backbones(one.tasks) for one in (class_il, loaded))
    assert torch.equal(after.folded(IMAGES), before.folded(IMAGES))


@pytest.mark.usefixtures("brief_merges")
def test_stored_top_blocks_answer_beside_new_adapters_and_go_in_a_merge(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/defaults-3.zip") as archive:
        stored = ExpertEnsemble.load(archive.extract("adapters.safetensors", tmp_path))
    expert, frozen = stored.experts[0], stored.records.features
    changed = copy.deepcopy(frozen)
    layers = [
        x for block in changed.network[1].blocks[-4:] for x in (block.attn.qkv, block.mlp.fc2)
    ]
    for layer, pair in zip(layers, expert.tail.adapters, strict=True):
        layer.weight += pair["up"] @ pair["down"]
    expected = expert.tail.head((changed(IMAGES) - expert.tail.centre) * 16)
    learn(stored, *colours(60, 0, 2), domain="c", expert="adapter:epochs=1", epochs=1)
    torch.testing.assert_close(expert(IMAGES), expected, atol=1e-3, rtol=1e-3)
    with pytest.warns(TceemWarning, match="drops the adapters of a, b, which"):
        stored.merge(["a", "b", "c"])
    assert len(stored.tasks[0].adapters) == 1


def test_a_test_set_is_decoded_once_however_often_the_backbone_changes(model, apart):
    images, cache = Counted(IMAGES), Cache()
    samples = Samples(images, cache=cache, key="test")
    for one in learned(0, expert="auto"), apart[0], model:
        found = predict(one.records, samples.subset(torch.arange(5, 15)))
        expected = predict(one.records, Samples(IMAGES[5:15]))
        torch.testing.assert_close(
            found.log_probs.exp(), expected.log_probs.exp(), atol=0.02, rtol=0
        )
    assert images.count == len(IMAGES)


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
