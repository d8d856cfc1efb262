"""What the built-in perceptron does to its inputs."""

import pytest
import torch
from torch.nn import functional as F

from tceem_avalanche.experts.modules import InputLayer


@pytest.mark.parametrize(("blank", "subtracted"), [(0.7, 1.0), (0.0, 0.0)])
def test_only_a_plain_background_is_subtracted(blank, subtracted):
    random = torch.Generator().manual_seed(0)
    rows = torch.rand(50, 64, generator=random)
    rows[torch.rand(50, 64, generator=random) < blank] = 1
    (layer := InputLayer(64, 3)).suit(rows, is_table=False)
    expected = F.linear(rows - subtracted, layer.weight, layer.bias)
    torch.testing.assert_close(layer(rows), expected)
    layer.fold()
    torch.testing.assert_close(layer(rows), expected)
