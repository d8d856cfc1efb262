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
from timm.models.vision_transformer import Block
from tiny_photos import IMAGES, Counted, backbone, colours

from tceem_avalanche import ExpertEnsemble, Samples, combine, export_onnx, learn
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.devices import full_precision
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.features.low_rank import Adapters, blocks_of
from tceem_avalanche.inference import adapted
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.predicting import predict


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
def test_merging_domains_that_share_classes_gives_one_pass_through_their_mean(model):
    merged = ExpertEnsemble.of(model.records)
    merged.merge(["a", "b"])
    [found] = adapted.adapted_backbones(merged.tasks)
    changed = changed_by_hand(found.frozen, [own for task in model.tasks for own in task.adapters])
    assert found.second_pass is None
    with full_precision():
        torch.testing.assert_close(found.folded(IMAGES), changed(IMAGES), atol=1e-5, rtol=0)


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
