import numpy as np
import pytest
import torch
from PIL import Image

from tceem_avalanche import TceemError
from tceem_avalanche.features.backbone import mixed_precision, timm_network


@pytest.mark.parametrize("name", ["maxvit_pico_rw_256", "coatnet_nano_rw_224", "hiera_tiny_224"])
def test_a_size_that_a_family_cannot_take_is_refused_with_one_that_it_can(name):
    with pytest.raises(TceemError, match=f"at 112 px(?s:.*)size={name[-3:]}"):
        timm_network(name, 112, pretrained=False)


def test_the_size_named_works():
    network = timm_network("maxvit_pico_rw_256", 256, pretrained=False)
    assert network.eval()(torch.rand(1, 3, 70, 70)).shape == (1, 256)


@pytest.mark.parametrize("side", [20, 90])
@pytest.mark.parametrize(
    ("given", "kernel"), [({}, Image.BILINEAR), ({"interpolation": None}, Image.BICUBIC)]
)
def test_images_are_resized_as_pillow_does(side, given, kernel):
    image = np.random.default_rng(0).random((side, side), dtype=np.float32)
    resize = timm_network("resnet10t", 32, pretrained=False, normalise=False, **given)[0]
    expected = np.array(Image.fromarray(image).resize((32, 32), kernel))
    np.testing.assert_allclose(resize(torch.tensor(image)[None])[0, 0], expected, atol=1e-4)


def test_emulated_bfloat16_is_not_used(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    assert mixed_precision(torch.device("cuda")).device == "cpu"
