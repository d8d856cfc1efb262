import pytest
import torch

from tceem_avalanche.experts.training import Training

PLAIN = {
    "adam": lambda weights: torch.optim.Adam(weights, 1e-3, fused=True),
    "sgd": lambda weights: torch.optim.SGD(weights, 1e-3, 0.9),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_dead_units_momentum_ends_at_zero_and_the_weights_are_torchs(name):
    def trained(make):
        weight = torch.ones(2, requires_grad=True)
        optimizer = make([weight])
        for step in range(900):
            weight.grad = torch.tensor([1.0, step == 0])
            optimizer.step()
        state = optimizer.state[weight]
        return weight, state.get("exp_avg", state.get("momentum_buffer"))[1]

    ours, left = trained(Training(optimizer=name, momentum=0.9).make_optimizer)
    theirs, denormal = trained(PLAIN[name])
    assert torch.equal(ours, theirs)
    assert left == 0 < denormal < torch.finfo(torch.float32).tiny
