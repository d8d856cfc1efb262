"""The methods for frozen backbones, each against a calculation of its own."""

import copy

import numpy as np
import pytest
import torch
from fitting import fit, pictures, tiny_vit
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from torch.nn import functional as F
from toys import blobs, inputs_of, write_images

from tceem_avalanche import Samples
from tceem_avalanche.baselines import BASELINES, expert_gate
from tceem_avalanche.baselines.closed_form import RandomRidge
from tceem_avalanche.baselines.pretrained import adapt_to_first
from tceem_avalanche.baselines.transformers import Adapted
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.devices import full_precision
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.seeding import seeded

STREAM = blobs(size=40, noise=2)
TRAIN, TEST = inputs_of(STREAM.train), inputs_of(STREAM.test)
LABELS = torch.cat([source.labels for source in STREAM.train.values()])


@pytest.fixture(autouse=True)
def quick_and_exact(monkeypatch):
    monkeypatch.setattr(expert_gate, "_STEPS", 200)
    with full_precision(), seeded(0):
        yield


def learned(name, stream=STREAM, **options):
    return fit(BASELINES[name].build, stream, **options).model.eval()


def test_ncm_is_scikit_learns_on_all_data_and_by_default_goes_by_angle():
    expected = NearestCentroid().fit(TRAIN, LABELS).predict(TEST)
    assert learned("ncm", normalise=False)(TEST).argmax(1).tolist() == expected.tolist()
    means = NearestCentroid().fit(normalize(TRAIN), LABELS).centroids_
    np.testing.assert_allclose(learned("ncm")(TEST), -2 * cdist(TEST, means, "cosine"), atol=1e-5)


@pytest.mark.parametrize("normalise", [True, False])
def test_fecam_is_the_mahalanobis_distance_under_shrunk_correlations(normalise):
    found, read = learned("fecam", normalise=normalise)(TEST), normalize if normalise else np.array
    for label in 0, 1:
        parts = [np.cov(read(s.inputs[s.labels == label].numpy()).T) for s in STREAM.train.values()]
        shrunk = [part + np.trace(part) / 12 * np.eye(12) for part in parts]
        mean = np.average(shrunk, 0, [1, 1, 2])
        inverse = np.linalg.inv(mean / np.sqrt(np.outer(mean.diagonal(), mean.diagonal())))
        centre = read(TRAIN[label == LABELS].numpy()).mean(0)
        distances = cdist(read(TEST.numpy()), centre[None], "mahalanobis", VI=inverse)
        np.testing.assert_allclose(-found[:, label], distances[:, 0] ** 2, rtol=1e-4)


@pytest.mark.parametrize("name", ["ncm", "fecam", "ranpac"])
def test_a_class_of_one_sample_is_learned_and_an_unmet_one_is_never_named(name):
    stream = blobs(2, class_il=True)
    stream.train = {"a": stream.train["a"].subset(torch.arange(3))}
    model = learned(name, stream, **({"width": 50} if name == "ranpac" else {}))
    assert model(stream.train["a"].inputs).isfinite().all()
    assert model(inputs_of(stream.test)).argmax(1).max() <= 1


@pytest.mark.parametrize("width", [20, 200])
def test_ranpac_is_ridge_regression_on_all_data_with_the_best_held_out_penalty(width):
    model = RandomRidge(12, 2, width)
    for source in STREAM.train.values():
        with seeded(0):
            model.learn(source.inputs, source.labels)
    with seeded(0):
        last = 80 + torch.randperm(40)
    lifted, wanted = (TRAIN @ model.projection).relu().double(), F.one_hot(LABELS)

    def ridge(power, rows):
        return Ridge(10.0**power, fit_intercept=False).fit(lifted[rows], wanted[rows])

    def error(power):
        found = ridge(power, last[:32]).predict(lifted[last[32:]])
        return ((found - wanted[last[32:]].numpy()) ** 2).sum()

    best = round(np.log10(model.penalty))
    expected = ridge(best, torch.arange(120)).predict((TEST @ model.projection).relu())
    assert error(best) <= min(map(error, range(-1, 9))) + 1e-6
    np.testing.assert_allclose(model(TEST), expected, atol=1e-3)


def with_tokens(images, prompts):
    """timm's own forward pass, with the prompts appended as the blocks begin."""
    network = tiny_vit().eval()
    network[1].blocks.register_forward_pre_hook(lambda _, x: torch.cat([x[0], prompts], 1))
    return network[1].forward_features(network[0](images))


def test_ranpacs_adapters_start_as_no_change_and_are_all_that_it_trains():
    network, stream = tiny_vit(), pictures()
    images = stream.test["a"].inputs
    torch.testing.assert_close(Adapted(tiny_vit())(images), tiny_vit().eval()(images))
    before = [(weight, weight.detach().clone()) for weight in network.parameters()]
    stream.train["b"].inputs[:] = torch.nan  # a later experience must not be read
    adapted = adapt_to_first(network, stream, Training(epochs=2, lr=0.01), "cpu")
    assert all(torch.equal(*pair) for pair in before)
    assert 1e-3 < (adapted.eval()(images) - tiny_vit().eval()(images)).abs().max() < 1e3


def test_adapters_that_change_nothing_give_the_features_of_every_other_method():
    images = pictures().test["a"].inputs
    frozen = Timm("test_vit", 32, pretrained=False, precision="fp32").prepare(Samples(images))
    adapted = Adapted(frozen.network)
    adapted.middle = True
    with full_precision():
        torch.testing.assert_close(adapted(images), frozen(images), atol=1e-5, rtol=0)


def test_s_prompts_answers_with_the_prompt_and_head_of_the_nearest_centre():
    stream = pictures()
    model, alone = (
        # The random backbone barely tells the classes apart, so this takes many steps of Adam.
        learned(
            "s-prompts",
            part,
            make_model=tiny_vit,
            clusters=2,
            train_epochs=100,
            optimizer=torch.optim.Adam([torch.zeros(1)], 0.01),
        )
        for part in (stream, stream.first(1))
    )
    torch.testing.assert_close(model.domains[0].state_dict(), alone.domains[0].state_dict())
    images, found = inputs_of(stream.test), model(inputs_of(stream.test))
    for number, domain in enumerate(model.domains):
        rows = slice(12 * number, 12 * number + 12)
        tokens = with_tokens(images[rows], domain.prompt.expand(12, -1, -1))
        torch.testing.assert_close(found[rows], domain.head(tokens[:, 0]), atol=1e-4, rtol=0)
        queries = F.normalize(tiny_vit().eval()(list(stream.train.values())[number].inputs))
        means = torch.stack([queries[0::2].mean(0), queries[1::2].mean(0)])
        assert torch.cdist(means, domain.centres).amin(1).max() < 1e-3
    assert found.argmax(1).tolist() == [0, 1] * 12


def test_l2p_takes_the_best_keys_of_each_image_and_pulls_them_closer():
    stream = pictures()
    model, start = (learned("l2p", stream, make_model=tiny_vit, train_epochs=n) for n in (2, 0))
    images = inputs_of(stream.test)
    queries = tiny_vit().eval()(images).detach()
    distances, before = (cdist(queries, m.keys.detach(), "cosine") for m in (model, start))
    prompts = model.prompts[distances.argsort(1)[:, :4]].flatten(1, 2)
    expected = model.head(with_tokens(images, prompts)[:, -20:].mean(1))
    torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=0)
    model.train()(images)
    assert model.penalty.item() == pytest.approx(np.sort(distances)[:, :4].sum(1).mean(), abs=1e-4)
    assert distances.min(1).mean() < 0.7 * before.min(1).mean()
    assert not torch.equal(model.prompts, start.prompts)


def test_expert_gate_routes_each_sample_to_the_least_reconstruction_error():
    stream = blobs(size=40)
    model = learned("expert-gate", stream, code=12, train_epochs=8)
    order = torch.arange(120) * 7 % 120
    inputs, tasks = inputs_of(stream.test)[order], (torch.arange(120) // 40)[order]
    own = torch.stack([expert(inputs) for expert in model.experts])[tasks, torch.arange(120)]
    torch.testing.assert_close(model(inputs), own)
    assert (own.argmax(1) == LABELS[order]).float().mean() > 0.95 and model.teacher is None
    alone = learned("expert-gate", stream.first(1), code=12, train_epochs=8)
    torch.testing.assert_close(model.experts[0].state_dict(), alone.experts[0].state_dict())


def test_expert_gate_starts_from_and_distils_a_closely_related_expert():
    stream = blobs(2, size=400)
    stream.train["c"] = stream.test["a"]
    model = learned("expert-gate", stream, code=4, train_epochs=0)
    assert model.teacher == 0 and torch.equal(*(model.experts[n][0].weight for n in (0, 2)))
    teacher, inputs = copy.deepcopy(model.experts[0]), stream.train["c"].inputs
    model.experts[2][0].weight.data += 0.1
    model.train()(inputs)
    student = (teacher[2](model.experts[2][:2](inputs)) / 2).log_softmax(1)
    expected = -((teacher(inputs) / 2).softmax(1) * student).sum(1).mean()
    torch.testing.assert_close(model.penalty, expected)


def test_all_run_in_an_experiment_as_baselines_on_its_backbone(tmp_path):
    for number, name in enumerate("ab"):
        write_images(tmp_path / "data" / name, domain=number, count=5)
    settings = {"streams": tmp_path / "data", "out": tmp_path, "report": False}
    frame = run_experiment(
        methods="ncm,fecam,ranpac:width=50,ranpac:width=50:adapt=false,s-prompts,l2p,expert-gate,"
        "ease:augment=standard,duct:head_epochs=1:augment=crop",
        backbone="test_vit:pretrained=false",
        size=32,
        training={"epochs": 1},
        **settings,
    )
    assert frame["error"].isna().all(), list(frame["error"])
    assert set(frame["features"]) == {"timm/test_vit:size=32"}
    assert frame["retained_bytes"][2] > frame["retained_bytes"][3] > frame["retained_bytes"][0]
    errors = run_experiment(methods="l2p,ranpac:width=9", **settings)["error"]
    assert "--backbone" in errors[0] and errors.isna()[1]
