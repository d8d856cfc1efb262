import copy
from collections import Counter

import onnxruntime
import pytest
import torch
from tceem_avalanche.ensemble.leads import Leads
from timm.models.vision_transformer import Block
from toys import trained

from tceem_avalanche import ExpertEnsemble, Samples, TceemError, combine, export_onnx, learn
from tceem_avalanche.data.source import Source
from tceem_avalanche.devices import full_precision
from tceem_avalanche.ensemble.fusion import NEVER
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.experts.adapters import Adapted, Adapter, Tail
from tceem_avalanche.experts.architectures import AutoExpert
from tceem_avalanche.features import pretrained
from tceem_avalanche.features.pretrained import Timm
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


def backbone(model="test_vit", **options):
    return Timm(model, 32, pretrained=False, **options)


def learned(*domains, count=60):
    model = ExpertEnsemble(features=backbone())
    for domain in domains:
        learn(model, *colours(count, domain), domain="ab"[domain], expert="adapter:epochs=2")
    return model


@pytest.fixture(scope="module")
def model():
    return learned(0, 1)


@pytest.fixture
def blocks_run(monkeypatch):
    """How many images each block of the backbone, or a stand-in for it, has seen."""
    rows, forward = Counter(), Block.forward

    def counting(self, tokens, *more, **options):
        rows[self.norm1] += len(tokens)
        return forward(self, tokens, *more, **options)

    monkeypatch.setattr(Block, "forward", counting)
    return rows


@pytest.mark.parametrize("middle", [True, False])
@pytest.mark.parametrize("in_training", [True, False])
def test_adapters_act_as_a_backbone_with_changed_weights(middle, in_training):
    architecture = Adapter(backbone(middle=middle, precision="fp32")).prepare(Samples(IMAGES))
    shared, tail = architecture.features, Tail(architecture, 2)
    before, changed = shared(IMAGES), copy.deepcopy(shared)
    layers = [x for b in changed.network[1].blocks[-4:] for x in (b.attn.qkv, b.mlp.fc2)]
    with torch.no_grad():
        tail.head.weight.normal_()
        for layer, adapter in zip(layers, tail.adapters, strict=True):
            layer.weight += adapter.up.normal_() @ adapter.down
    with torch.set_grad_enabled(in_training):
        found = tail(shared, shared.trunk(IMAGES))
    torch.testing.assert_close(found, tail.classify(changed(IMAGES)), atol=1e-3, rtol=1e-3)
    assert torch.equal(shared(IMAGES), before)


def test_the_trunk_runs_once_and_only_experts_with_weight_run_the_rest(model, blocks_run):
    with full_precision():  # so that no close call is answered twice
        wanted = int((model.predict(IMAGES).membership > 0.01).sum())
    assert wanted < 2 * len(IMAGES)
    assert list(blocks_run.values()) == [20] * 2 + [20 + wanted] * 4


@pytest.mark.parametrize("in_avalanche", [True, False])
def test_learning_runs_the_trunk_once(in_avalanche, blocks_run):
    if in_avalanche:
        sources = {"a": Source(*colours(60))}
        stream = Stream(sources, sources, ["0", "1"])
        ensemble = trained(stream, expert="adapter:epochs=1", features=backbone())
    else:
        ensemble = learned(0)
    assert isinstance(ensemble.experts[0], Adapted)
    assert next(iter(blocks_run.values())) == 2 + 60  # two single inputs try the model out


def test_tokens_that_are_too_many_to_hold_go_through_in_shards(monkeypatch):
    held, tokens = [], Timm.tokens
    monkeypatch.setattr(pretrained, "TOKEN_BYTES", 2**16)
    monkeypatch.setattr(Timm, "tokens", lambda *a: held.append(found := tokens(*a)) or found)
    torch.manual_seed(0)
    samples = Samples(*colours(400))
    found = adapting.adaptation(Adapter(backbone()).prepare(samples), samples)
    assert sum(map(len, held)) == 320 and max(map(nbytes, held)) <= 2**16
    assert found.error < 0.1


def test_saving_forgetting_and_combining_keep_the_answers(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, apart = ExpertEnsemble.load(tmp_path / "model"), [learned(0), learned(1)]
    assert torch.equal(loaded(IMAGES), model(IMAGES))
    torch.testing.assert_close(combine(*apart)(IMAGES), model(IMAGES))
    loaded.forget("a")
    torch.testing.assert_close(loaded(IMAGES), apart[1](IMAGES))


def test_export_answers_as_float32_does(tmp_path):
    export_onnx(model := learned(0), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {"inputs": IMAGES.numpy()})
    with full_precision():
        torch.testing.assert_close(torch.tensor(found), model(IMAGES).exp(), atol=2e-3, rtol=0)


def test_merging_says_that_it_drops_adapters(model, tmp_path):
    merged = ExpertEnsemble.of(model.records)
    with pytest.warns(TceemWarning, match="drops the adapters of a, b"):
        merged.merge(["a", "b"])
    merged.save(tmp_path / "model")
    assert not isinstance(merged.experts[0], Adapted)
    assert torch.equal(ExpertEnsemble.load(tmp_path / "model")(IMAGES), merged(IMAGES))


def test_a_task_on_the_default_backbone_costs_under_two_megabytes():
    architecture = Adapter(Timm(size=28, pretrained=False)).prepare(Samples(IMAGES))
    assert nbytes(architecture(100, pretrained=False).state_dict()) < 2e6


def test_what_cannot_have_adapters_is_refused_by_name():
    with pytest.raises(TceemError, match="test_resnet is none"):
        Adapter(backbone("test_resnet")).prepare(Samples(IMAGES))
    with pytest.raises(TceemError, match="no objective and no members"):
        sources = {"a": Source(IMAGES, LABELS)}
        stream = Stream(sources, sources, ["0", "1"])
        trained(stream, expert="adapter", features=backbone(), members=2)


@pytest.mark.parametrize("labels", ["tangled", "plain", "noise"])
def test_by_default_adapters_are_kept_only_where_they_pay(labels, monkeypatch):
    trials, adapt = [], adapting.adapt
    monkeypatch.setattr(adapting, "adapt", lambda *a: trials.append(adapt(*a)))
    torch.manual_seed(0)
    colour = torch.rand(500, 3)
    classes = {
        "tangled": (colour - 0.5).prod(1) > 0,
        "plain": colour[:, 0] > 0.5,
        "noise": torch.rand(500) > 0.5,
    }[labels].long()
    if labels == "plain":
        colour[:, 0] = classes
    samples = Samples(colour[:, :, None, None].expand(-1, -1, 32, 32), classes)
    architecture = AutoExpert(backbone()).chosen_for(samples).prepare(samples)
    found = adapting.adaptation(architecture, samples)
    assert (len(trials), found is not None) == (labels != "plain", labels == "tangled")
    assert found is None or found.tail.lead > 0


def test_a_lead_moves_probability_only_among_the_experts_classes():
    leads = Leads([])
    leads.shares, leads.floors = [0.5, 0.0], [-9.0, -9.0]
    answer, membership = torch.tensor([[0.4, 0.4, 0.2]]), torch.tensor([[0.75, 0.25]])
    experts = torch.tensor([[[0.9, 0.1, 0.0], [0.0, 0.0, 1.0]]]).log().clamp_min(NEVER)
    found = leads.followed([0, 1], answer.log(), membership.log(), experts).exp()
    # The geometric mean of 1:1 and 9:1 is 3:1, which shares out 0.8 as 0.6 and 0.2.
    torch.testing.assert_close(found, 0.75 * torch.tensor([[0.6, 0.2, 0.2]]) + 0.25 * answer)
