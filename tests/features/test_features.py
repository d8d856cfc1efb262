import math

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from torch import nn
from toys import WIDTH, accuracy, blobs, inputs_of, trained

from tceem_avalanche import ExpertEnsemble, Samples, TceemError, registry
from tceem_avalanche.data.source import Source
from tceem_avalanche.features import tuning
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.features.losses import centre_loss, mean_shifted_loss, total_loss
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.features.trunk import split_network
from tceem_avalanche.features.tuned import FineTuned, Paper
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import declared_needs
from tceem_avalanche.streams.stream import Stream

IMAGES = torch.rand(12, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(12) % 2
PHOTOS = {name: Source(IMAGES * gain, LABELS) for name, gain in (("a", 1), ("b", 0.3))}
PHOTO_STREAM = Stream(PHOTOS, PHOTOS, ["0", "1"])


@given(pairs=st.integers(1, 5), seed=st.integers(0, 99))
def test_losses_against_the_equations(pairs, seed):
    random = np.random.default_rng(seed)
    points, centre = random.normal(size=(2 * pairs, 4)), random.normal(size=4)
    theta = [(point - centre) / math.dist(point, centre) for point in points]
    terms = []
    for i in range(2 * pairs):
        below = sum(math.exp(theta[i] @ theta[j] / 0.25) for j in range(2 * pairs) if j != i)
        terms.append(
            -math.log(math.exp(theta[i] @ theta[(i + pairs) % (2 * pairs)] / 0.25) / below)
        )
    pull = [math.dist(point, centre) ** 2 for point in points]
    first, second, c = map(torch.tensor, (points[:pairs], points[pairs:], centre))
    assert centre_loss(first, c) == pytest.approx(np.mean(pull[:pairs]))
    assert mean_shifted_loss(first, second, c, 0.25) == pytest.approx(np.mean(terms))
    assert total_loss(first, second, c, 0.25) == pytest.approx(np.mean(terms) + sum(pull) / pairs)


@given(labels=st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_positives_are_other_samples_of_the_same_class(labels):
    pairs = tuning.same_class_pairs(torch.tensor(labels)).view(-1, 2).tolist()
    assert sorted(first for first, _ in pairs) == list(range(len(labels)))
    assert all(
        labels[i] == labels[j] and (i != j or labels.count(labels[i]) == 1) for i, j in pairs
    )


def test_tuning_draws_a_task_together_and_spares_the_callers_module():
    module, source = nn.Linear(WIDTH, 8), blobs().train["a"]
    weights, samples = module.weight.clone(), Samples(source.inputs, source.labels)
    with seeded(0):
        frozen = FineTuned(module, epochs=30, lr=0.02).prepare(samples)
        tuned = frozen.for_task(samples)
    spreads = [samples.features_of(extractor).var(0).sum() for extractor in (frozen, tuned)]
    assert spreads[1] < spreads[0] / 2
    assert torch.equal(module.weight, weights)


def test_a_long_tuning_is_announced_before_it_starts(monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning, "track", stop)
    with pytest.raises(KeyboardInterrupt):
        trained(features=f"tuned:epochs={10**7}")
    assert "will take about" in capsys.readouterr().err


def test_the_paper_preset_takes_the_papers_steps(monkeypatch):
    """SGD at 1e-5 on 15 pairs at a time, for 100 epochs over all samples, with tau 1/4."""
    steps, batches = [], []
    monkeypatch.setattr(tuning, "_announce", lambda *_: None)
    monkeypatch.setattr(torch.optim.SGD, "step", lambda self: steps.append(self.defaults["lr"]))

    def loss(first, second, centre, tau):
        batches.append((len(first), tau))
        return total_loss(first, second, centre, tau)

    monkeypatch.setattr(tuning, "total_loss", loss)
    samples = Samples(torch.rand(40, WIDTH), torch.arange(40) % 2)
    Paper("mlp").prepare(samples).for_task(samples)
    assert batches == [(15, 0.25), (15, 0.25), (10, 0.25)] * 100
    assert steps == [1e-5] * 300


def test_backbones_of_one_name_share_features_only_if_their_weights_are_equal():
    samples = Samples(IMAGES)
    first, second = (Timm("test_vit", 32, pretrained=False).prepare(samples) for _ in "ab")
    assert samples.features_of(first) is samples.features_of(second)
    next(second.network.parameters()).add_(torch.rand(64))
    torch.testing.assert_close(samples.features_of(second), second(IMAGES))
    assert not torch.allclose(samples.features_of(first), samples.features_of(second))


@pytest.mark.parametrize("backbone", ["test_vit", "resnet10t", "cnn"])
def test_trunk_and_tail_compute_the_whole_backbone(backbone):
    features = []
    for blocks in None, 1:
        with seeded(0):
            extractor = FineTuned(backbone, 32, blocks, pretrained=False).prepare(Samples(IMAGES))
        features.append(Samples(IMAGES).features_of(extractor))
    torch.testing.assert_close(*features)


def test_a_shared_trunk_runs_once_and_is_saved_once(tmp_path):
    features = "tuned/test_vit:size=32:blocks=1:pretrained=false:epochs=1:lr=0.01"
    ensemble, calls = (
        trained(PHOTO_STREAM, expert="mlp:hidden=2", selector="lof", features=features),
        [],
    )
    ensemble.save(tmp_path / "model")
    ensemble.records.features.base.network.register_forward_hook(lambda *_: calls.append(1))
    expected = ensemble(IMAGES)
    assert len(calls) == 1
    assert not torch.equal(*(Samples(IMAGES).features_of(t.extractor) for t in ensemble.tasks))
    torch.testing.assert_close(ExpertEnsemble.load(tmp_path / "model")(IMAGES), expected)
    assert sum(t.shape[1:] == (3, 16, 16) for t in load_file(tmp_path / "model").values()) == 1


def test_heads_and_selector_share_one_backbone(tmp_path, monkeypatch):
    rows, call = [], Timm.__call__
    monkeypatch.setattr(Timm, "__call__", lambda self, x: rows.append(len(x)) or call(self, x))
    backbone = Timm("test_vit", 32, pretrained=False, precision="fp32")
    ensemble = trained(
        PHOTO_STREAM, expert=registry.load("experts", "head")(backbone), features=backbone
    )
    assert sum(rows) == 1 + 24  # one input to learn the width, then each image once
    ensemble.save(tmp_path / "model")
    assert sum(t.shape[1:] == (3, 16, 16) for t in load_file(tmp_path / "model").values()) == 1
    rows.clear()
    found = ExpertEnsemble.load(tmp_path / "model")(IMAGES)
    assert rows == [12]
    torch.testing.assert_close(found, ensemble(IMAGES))


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((20,), "vector"),
        ((3, 500), "vector"),
        ((28, 28), "small image"),
        ((3, 64, 64), "small image"),
        ((1, 65, 65), "photo"),
    ],
)
def test_the_default_follows_the_input(shape, kind):
    assert input_kind(shape) == kind


@pytest.mark.parametrize("name", ["oriented", "oriented2"])
def test_oriented_features_ignore_gain_offset_and_padding_but_for_the_tone(name):
    extractor, digits = (
        registry.create("features", name),
        nn.functional.pad(IMAGES[:, :1, :20, :20], (4,) * 4),
    )
    plain, changed = extractor(digits), extractor(3 * nn.functional.pad(digits, (2,) * 4) - 0.4)
    torch.testing.assert_close(plain[:, :-2], changed[:, :-2], atol=1e-4, rtol=0)
    assert not torch.allclose(plain[:, -2:], changed[:, -2:], atol=0.01)
    assert (extractor(digits.mT) - plain).norm(dim=1).min() > 0.01
    assert extractor(torch.zeros(1, 1, 8, 8)).isfinite().all()


def test_streaming_pca_sees_the_past_only_and_look_ahead_says_so():
    stream = blobs()
    inputs = inputs_of(stream.train)
    causal = trained(stream, selector="ncm", features="pca:rank=3")
    ahead = trained(stream, selector="ncm", features="pca-look-ahead:rank=3")
    cases = (causal.tasks[1].extractor, inputs[:120]), (ahead.tasks[0].extractor, inputs)
    for extractor, seen in cases:
        expected = PCA(3).fit(seen.numpy()).transform(inputs.numpy())
        np.testing.assert_allclose(extractor(inputs).abs(), np.abs(expected), atol=1e-3)
    assert (declared_needs(causal), declared_needs(ahead)) == (
        ["pooled statistics"],
        ["look-ahead"],
    )


def test_a_module_serves_as_features():
    assert accuracy(trained(features=nn.Linear(WIDTH, 10)), blobs()) > 0.95


def test_fourier_features_approximate_the_gaussian_kernel():
    rows = 7 * torch.randn(40, 6, generator=torch.Generator().manual_seed(0)) + 20
    extractor = registry.create("features", "fourier:size=20000:frequency=1").prepare(Samples(rows))
    features = Samples(rows).features_of(extractor)
    expected = rbf_kernel(rows, gamma=0.5 / float(rows.var(0, correction=0).sum()))
    assert (features @ features.T - torch.from_numpy(expected)).abs().max() < 0.04


def test_unknown_weights_of_a_known_timm_model_list_the_known():
    with pytest.raises(TceemError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        Timm("resnet18.a1_in1kk")


@pytest.mark.parametrize("includes_prefix", [False, True])
def test_a_split_transformer_pools_as_timm_does(includes_prefix):
    model = timm.create_model("test_vit", img_size=32, num_classes=0, global_pool="avg").eval()
    if not hasattr(model, "pool_include_prefix"):
        pytest.skip("this timm never pools the class token")
    model.pool_include_prefix = includes_prefix
    expected = model(IMAGES)
    trunk, tail = split_network(model, 1)
    torch.testing.assert_close(tail(trunk(IMAGES)), expected)


def test_a_timm_tag_without_weights_is_still_a_name():
    name = timm.list_models("*.untrained", include_tags=True)[0]
    assert Timm(name, pretrained=False).model == name
