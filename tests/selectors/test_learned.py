"""Selectors that train torch modules, or read the backbone's tokens."""

import json

import pytest
import torch
from safetensors.torch import load, save
from timm.layers import Mlp
from torch import nn
from toys import WIDTH, blobs, inputs_of, small_model, trained

from tceem_avalanche import (
    ExpertEnsemble,
    InDomainModel,
    Samples,
    Selector,
    TceemError,
    check_selector,
)
from tceem_avalanche.features.lifted import Lifted
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.formats.model_file.encoding import Decoder, Encoder
from tceem_avalanche.selectors.view import View


class Tied(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.again = nn.Linear(width, 4), nn.Linear(width, 4)
        self.again.weight = self.down.weight
        self.register_buffer("offset", torch.rand(4), persistent=False)

    def forward(self, rows):
        return self.down(rows) + self.again(rows) + self.offset


class Projected(InDomainModel):
    def fit(self, samples):
        self.network = nn.Sequential(Tied(samples.features.shape[1]), nn.Tanh())
        self.centre = self.network(samples.features).mean(0)

    def score(self, samples):
        return -(self.network(samples.features) - self.centre).norm(dim=1)


class EarlyTokens(InDomainModel):
    def fit(self, samples):
        self.mean = samples.tokens(2)[:, 1:].mean((0, 1))

    def score(self, samples):
        return -(samples.tokens(2)[:, 1:].mean(1) - self.mean).norm(dim=1)


def reloaded(value, classes=(), edit=str):
    root = json.loads(edit(json.dumps((encoder := Encoder()).encode(value))))
    return Decoder([], load(save(encoder.tensors)), classes).decode(root)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Conv1d(5, 3, 2), nn.BatchNorm1d(3), nn.Dropout(), nn.GELU()),
        lambda: nn.TransformerEncoderLayer(WIDTH, 2, 8, activation="gelu", batch_first=True),
        lambda: nn.LSTM(WIDTH, 3),
        lambda: Mlp(WIDTH),
        lambda: Tied(WIDTH),
    ],
)
def test_a_module_comes_back_as_it_was(make):
    module, rows = make(), torch.randn(6, 5, WIDTH)
    module(rows)
    next(module.eval().parameters()).requires_grad_(False)
    found = reloaded(module, [Tied])
    torch.testing.assert_close(found(rows), module(rows), atol=0, rtol=0)
    torch.testing.assert_close(found.state_dict(), module.state_dict())
    assert [w.requires_grad for w in found.parameters()] == [
        w.requires_grad for w in module.parameters()
    ]


@pytest.mark.parametrize("name", ['"subprocess", "Popen"', '"torch.nn", "functional.torch.Tensor"'])
def test_a_file_can_name_nothing_but_a_known_layer(name):
    with pytest.raises(TceemError, match="not at hand"):
        reloaded(
            nn.Tanh(), edit=lambda text: text.replace('"torch.nn.modules.activation", "Tanh"', name)
        )


def test_a_model_whose_selector_keeps_modules_is_saved_and_loaded(tmp_path):
    model, inputs = trained(blobs(2), selector=Projected()), inputs_of(blobs(2).test)
    model.save(tmp_path / "model")
    options = {"expert": small_model, "plugins": [Projected, Tied]}
    loaded = ExpertEnsemble.load(tmp_path / "model", **options)
    torch.testing.assert_close(loaded.predict(inputs).scores, model.predict(inputs).scores)


def test_tokens_are_what_a_hook_on_the_block_sees():
    samples, seen = Samples(torch.rand(3, 3, 32, 32)), []
    backbone = Timm("test_vit", 32, pretrained=False, precision="fp32").prepare(samples)
    with backbone.network[1].blocks[1].register_forward_hook(lambda *io: seen.append(io[2])):
        backbone.network(samples.inputs)
    for view in View(samples, backbone), View(samples, Lifted(backbone)):
        torch.testing.assert_close([view.tokens(1), view.tokens(-5)], seen * 2, atol=1e-4, rtol=0)
    with pytest.raises(TceemError, match="has 0 to 5"):
        view.tokens(6)
    with pytest.raises(TceemError, match="features=timm"):
        View(samples, Pixels()).tokens(0)


def test_a_selector_on_tokens_can_be_checked():
    assert not any(result.failure for result in check_selector(EarlyTokens))


@pytest.mark.parametrize("size", [60, 1200])
@pytest.mark.parametrize("kind", [InDomainModel, Selector])
def test_a_slow_selector_is_fitted_once_and_calibrated_on_what_it_has_not_seen(kind, size):
    fitted, scored = [], []

    class Slow(kind):
        fits_once = True

        def fit(self, samples):
            fitted.append(set(samples.features[:, 0].tolist()))

        add_task = fit

        def score(self, samples):
            scored.append(set(samples.features[:, 0].tolist()))
            return samples.features[:, 0] if kind is InDomainModel else samples.features[:, :1]

    model = trained(blobs(1, size), selector=Slow(), train_epochs=1)
    (seen,), held_out = fitted, set().union(*scored)
    assert not seen & held_out and len(seen) + len(held_out) == size
    assert 0.8 <= len(seen) / size < 1 and model.tasks[0].calibration.temperature > 0
