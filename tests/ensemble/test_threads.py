"""What is learned does not depend on the number of threads."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

from tceem_avalanche import ExpertEnsemble, learn
from tceem_avalanche.devices import can_pack

pytestmark = pytest.mark.skipif(not can_pack(torch.zeros(0)), reason="it rests on oneDNN")


def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(900, 40))).add_prefix("x")
    labels = (frame.x0 * frame.x1 + frame.x2 > 0).to_numpy()
    return frame.mask(random.random(frame.shape) < 0.02), labels


def images():
    digits = load_digits()
    return torch.tensor(digits.images[:900, None] / 16).float(), digits.target[:900]


@pytest.mark.parametrize("data", [table, images])
def test_experts_are_equal_to_the_bit_and_answers_to_rounding(data):
    (inputs, labels), weights, found = data(), [], []
    given = (inputs[:600].assign(label=labels[:600]),) if data is table else (inputs, labels)
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            learn(model := ExpertEnsemble(), *given, epochs=4)
            assert torch.get_num_threads() == threads
            weights.append(model.experts.state_dict())
            found.append(model.predict(inputs[600:]).log_probs.exp())
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    torch.testing.assert_close(*found, atol=2e-3, rtol=0)
