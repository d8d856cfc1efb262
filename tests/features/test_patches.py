"""A backbone sees the whole image."""

import pytest
import torch

from tceem_avalanche import Samples
from tceem_avalanche.experts.architectures import TimmExpert
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.features.tuned import FineTuned


@pytest.mark.parametrize(
    ("model", "asked", "size"),
    [
        ("vit_base_patch32_224", 112, 128),
        ("vit_small_patch14_dinov2", 112, 112),
        ("test_vit", 39, 32),
        ("test_vit", 4, 16),
        ("test_resnet", 39, 39),
    ],
)
def test_the_size_is_rounded_to_whole_patches(model, asked, size):
    assert [kind(model, asked).size for kind in (Timm, TimmExpert, FineTuned)] == [size] * 3


def test_the_last_rows_count_and_a_stored_backbone_keeps_its_size():
    images = torch.rand(2, 3, 39, 39, generator=torch.Generator().manual_seed(0))
    changed = images.index_fill(2, torch.arange(34, 39), 0)
    rounded, earlier = (Timm("vit_tiny_patch16_224", 39, pretrained=False) for _ in range(2))
    earlier.size = 39
    stored = Timm.__new__(Timm)
    stored.set_state(earlier.prepare(Samples(images)).get_state())
    assert stored.size == 39 and torch.equal(stored(images), stored(changed))
    assert not torch.equal(rounded.prepare(Samples(images))(images), rounded(changed))
