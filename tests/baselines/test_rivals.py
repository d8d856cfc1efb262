"""EASE and DUCT, each against a calculation of its own."""

import copy

import numpy as np
import pytest
import torch
from avalanche.core import SupervisedPlugin
from fitting import fit, pictures, tiny_vit
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector
from toys import inputs_of

from tceem_avalanche.baselines.duct import transport_plan
from tceem_avalanche.baselines.pretrained import duct, ease
from tceem_avalanche.data.source import Source
from tceem_avalanche.devices import full_precision
from tceem_avalanche.streams.stream import Stream


@pytest.fixture(autouse=True)
def exact():
    with full_precision():
        yield


def cosines(first, second):
    return 1 - cdist(first, second, "cosine")


@torch.no_grad()
def under(adapters, images):
    """timm's own forward pass, with hooks that add each adapter to its block's perceptron."""
    network, entering = tiny_vit().eval(), []
    for block, adapter in zip(network[1].blocks, adapters, strict=True):
        block.norm2.register_forward_pre_hook(lambda _, given: entering.append(given[0]))
        block.mlp.register_forward_hook(lambda _, __, out, a=adapter: out + 0.1 * a(entering.pop()))
    return network(images).numpy()


def test_ease_completes_old_means_from_similar_new_classes_and_weighs_the_own_space_most():
    generator = torch.Generator().manual_seed(0)
    colours, labels = torch.rand(6, 3, 1, 1, generator=generator), torch.arange(24) // 4
    images = colours[labels] + 0.2 * torch.rand(24, 3, 32, 32, generator=generator)
    parts = {str(t): Source(images[labels // 2 == t], labels[labels // 2 == t]) for t in range(3)}
    stream, adam = Stream(parts, parts, [*"012345"]), torch.optim.Adam([torch.zeros(1)], 0.05)
    model = fit(ease, stream, tiny_vit, optimizer=adam, width=8).model.eval()
    spaces = [under(adapters, images) for adapters in model.adapters]
    assert abs(spaces[0] - spaces[1]).max() > 0.1
    means = np.array([space.reshape(6, 4, -1).mean(1) for space in spaces])
    expected = np.zeros((24, 6))
    for label in range(6):
        for space in range(3):
            own, mean = label // 2, means[space, label]
            if space > own:
                later = slice(2 * space, 6)
                similar = softmax(cosines(means[own, label, None], means[own, later])[0])
                mean = similar @ means[space, later]
            weight = 1 if space == own else 0.1 / 2
            expected[:, label] += weight * cosines(spaces[space], mean[None])[:, 0]
    np.testing.assert_allclose(model(images).detach(), expected, atol=1e-4)
    adam = torch.optim.Adam([torch.zeros(1)], 0.05)
    alone = fit(ease, stream.first(1), tiny_vit, optimizer=adam, width=8).model
    torch.testing.assert_close(model.adapters[0].state_dict(), alone.adapters[0].state_dict())


def sinkhorn(cost, entropy):
    """By scaling, as Cuturi (2013) has it."""
    kernel, right = np.exp(-np.asarray(cost, float) / entropy), np.ones(cost.shape[1])
    for _ in range(5000):
        left = 1 / (cost.shape[0] * kernel @ right)
        right = 1 / (cost.shape[1] * kernel.T @ left)
    return left[:, None] * kernel * right


@pytest.mark.parametrize("seed", range(3))
def test_the_transport_plan_is_sinkhorns_and_tends_to_the_best_assignment(seed):
    cost = torch.rand(5, 5, generator=torch.Generator().manual_seed(seed))
    np.testing.assert_allclose(transport_plan(cost[:3], 0.2), sinkhorn(cost[:3], 0.2), atol=1e-5)
    sharp = transport_plan(30 + cost, 0.01)
    assert sharp.argmax(1).tolist() == linear_sum_assignment(cost)[1].tolist()


class Snapshots(SupervisedPlugin):
    """The model before and after each epoch."""

    def __init__(self):
        super().__init__()
        self.models = []

    def before_training_epoch(self, strategy, **kwargs):
        self.models.append(copy.deepcopy(strategy.model))

    after_training_epoch = before_training_epoch


def test_duct_merges_the_changes_from_the_pretrained_weights_and_transports_the_newest_head():
    stream, seen = pictures(), Snapshots()
    options = {"train_epochs": 1, "head_epochs": 1, "backbone_rate": 0.5, "entropy": 1.0}
    model = fit(duct, stream, tiny_vit, [seen], merge=0.3, transport=0.4, **options).model.eval()
    start = parameters_to_vector(tiny_vit().parameters())
    changes = [parameters_to_vector(m.network.parameters()) - start for m in seen.models]
    assert not changes[0].any() and not changes[4].any() and changes[5].abs().max() > 1e-4
    merged = start
    for epoch, source in zip((1, 5), stream.train.values(), strict=True):
        before, after = (
            network(source.inputs).detach().view(6, 2, -1).mean(0)
            for network in (tiny_vit().eval(), seen.models[epoch].network)
        )
        likeness = 1 - cdist(before, after, "cosine").diagonal().mean()
        assert likeness < 0.99
        merged = merged + 0.3 * likeness * changes[epoch]
    torch.testing.assert_close(parameters_to_vector(model.network.parameters()), merged)
    assert torch.equal(changes[6], changes[7])
    assert not torch.equal(seen.models[6].head.weight, seen.models[7].head.weight)

    with torch.no_grad():
        features = [tiny_vit().eval()(source.inputs) for source in stream.train.values()]
        plan = sinkhorn(cdist(*(own.view(6, 2, -1).mean(0) for own in features)), 1.0)
        old, new = seen.models[7].head.weight.numpy().reshape(2, 2, -1)
        heads = np.concatenate([0.6 * old + 0.4 * plan @ new, new])
        found = model(images := inputs_of(stream.test))
        best = cosines(F.normalize(model.network(images)), heads).reshape(-1, 2, 2).max(1)
    np.testing.assert_allclose(found, model.head.scale.item() * best, atol=1e-4)


def test_on_a_small_experience_ducts_head_gets_more_epochs_too():
    seen = Snapshots()
    fit(duct, pictures().first(1), tiny_vit, [seen], train_epochs=1)
    assert len(seen.models) == 2 * (1 + 40)
