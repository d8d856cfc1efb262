import gc
import weakref

import pytest
import timm
import torch
from torch.nn import functional as F

from tceem_avalanche import ExpertEnsemble, Samples, devices, learn
from tceem_avalanche.devices import fast_products, full_precision
from tceem_avalanche.features import pretrained
from tceem_avalanche.features.pretrained import Timm

IMAGES = torch.rand(9, 3, 40, 40, generator=torch.Generator().manual_seed(0))
CPU = torch.device("cpu")


def backbone(model="test_vit", **options):
    return Timm(model, 32, pretrained=False, **options).prepare(Samples(IMAGES))


def pretend(monkeypatch, rounds):
    """torch emulates bfloat16 on any processor, but oneDNN does not."""
    if rounds and not devices.has_bfloat16(CPU):
        monkeypatch.setattr(pretrained, "can_pack", lambda inputs: False)
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: rounds)


@pytest.fixture(params=[False, True], ids=["float32", "bfloat16"])
def rounds(request, monkeypatch):
    pretend(monkeypatch, request.param)
    return request.param


def test_a_transformers_features_are_the_tokens_of_two_blocks():
    features = backbone(precision="fp32")
    preprocess, model = features.network
    layers = model.forward_intermediates(
        preprocess(IMAGES), [2, 5], True, norm=True, output_fmt="NLC", intermediates_only=True
    )
    parts = [part for patches, prefix in layers for part in (prefix[:, 0], patches.mean(1))]
    torch.testing.assert_close(features(IMAGES), torch.cat(list(map(F.normalize, parts)), 1) / 2)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_vit3", {}),
        ("test_vit", {"middle": False}),
    ],
)
def test_other_models_give_their_pooled_output(model, options):
    features = backbone(model, precision="fp32", **options)
    torch.testing.assert_close(features(IMAGES), F.normalize(features.network(IMAGES)))


def test_images_are_resized_as_for_the_weights():
    assert backbone().network[0].interpolation == "bicubic"


def test_products_round_only_where_they_may(rounds):
    inputs, weight, bias = torch.randn(2, 5, 64), torch.randn(8, 64), torch.randn(8)
    exact = inputs.double() @ weight.double().T + bias

    def error(may_round=True):
        with fast_products(CPU, may_round):
            found = F.linear(inputs, weight, bias)
        assert found.dtype == torch.float32
        return float((found - exact).norm() / exact.norm())

    assert 1e-4 < error() < 1e-2 if rounds else error() < 1e-6
    assert error(may_round=False) < 1e-6
    with full_precision():
        assert error() < 1e-6


def test_features_are_close_to_float32_and_the_same_in_any_batch(rounds):
    features = backbone()
    found = features(IMAGES)
    assert F.cosine_similarity(found, backbone(precision="fp32")(IMAGES)).min() > 0.999
    alone = torch.cat([features(image[None]) for image in IMAGES])
    torch.testing.assert_close(alone, found, atol=2e-3 if rounds else 1e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"init_values": 0.5},
        {"init_values": None, "qkv_bias": False, "proj_bias": False},
        {"qk_norm": True},
        {"mlp_layer": timm.layers.SwiGLUPacked},
        {"block_fn": timm.models.vision_transformer.ResPostBlock},
    ],
)
def test_packed_weights_give_what_timm_does_and_follow_a_change(options, rounds):
    features = backbone(middle=False)
    model = timm.create_model("test_vit", img_size=32, num_classes=0, **options)
    features.network[1] = model.eval().requires_grad_(False)
    for _ in range(2):
        for weights in model.parameters():
            weights.add_(0.05 * torch.randn_like(weights))
        expected = F.normalize(features.network(IMAGES))
        torch.testing.assert_close(
            features(IMAGES), expected, atol=0.02 if rounds else 1e-5, rtol=0
        )


def test_packed_weights_go_with_their_backbone_and_let_gradients_through():
    features, images = backbone(), IMAGES.clone().requires_grad_()
    features(IMAGES)
    features(images)[:, 0].sum().backward()
    assert images.grad.abs().sum() > 0
    model = weakref.ref(features.network[1])
    del features, images
    gc.collect()
    assert model() is None


def test_only_what_is_not_named_follows_a_known_backbone():
    known = backbone()
    for follower in Timm(), Timm(size=32), Timm("test_vit", pretrained=False):
        assert follower.borrowing([known]) is known
    for own in Timm(size=64), Timm("test_vit"), Timm(middle=False), Timm(precision="fp32"):
        assert own.borrowing([known]) is own


def test_close_calls_are_answered_in_float32(monkeypatch):
    pretend(monkeypatch, rounds=True)
    torch.manual_seed(0)
    colours = torch.rand(400, 3, 1, 1)
    images, labels = colours.expand(-1, -1, 32, 32), (colours.sum((1, 2, 3)) > 1.5).long()
    model = ExpertEnsemble(selector="ncm", features=Timm("test_vit", 32, pretrained=False))
    learn(model, images[:60], labels[:60], epochs=1)
    found = model.predict(images)
    with full_precision():
        exact = model.predict(images)
    assert torch.equal(found.labels, exact.labels)
    leads, moved = exact.log_probs.diff()[:, 0].abs(), (found.log_probs - exact.log_probs).abs()
    assert moved[leads < 0.2].max() < 1e-4 < moved[leads > 1].max()
