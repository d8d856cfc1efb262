import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tceem_avalanche import devices


def test_frozen_weights_are_cast_once_and_again_after_a_change(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda _: True)
    layer, rows = nn.Linear(8, 8).requires_grad_(False), torch.randn(4, 8, requires_grad=True)
    with torch.inference_mode():
        cast = devices._in_bfloat16(layer.weight)
    assert devices._in_bfloat16(layer.weight) is cast
    for _ in range(2):
        with devices.fast_products(rows.device):
            found = layer(rows)
        torch.testing.assert_close(found, layer(rows), atol=0.1, rtol=0.02)
        found.sum().backward()
        layer.weight.mul_(-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_rounds_attention():
    parts = torch.randn(3, 2, 4, 50, 64, device="cuda")
    with devices.fast_products(parts.device):
        found = F.scaled_dot_product_attention(*parts)
    if devices.has_bfloat16(parts.device):
        assert torch.equal(found, found.bfloat16().float())
    torch.testing.assert_close(found, F.scaled_dot_product_attention(*parts), atol=0.03, rtol=0)
