"""Trying to read samples back out of a saved model."""

import pytest
import torch
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from toys import trained

from tceem_avalanche import ExpertEnsemble, learn
from tceem_avalanche.data.concealing import concealed
from tceem_avalanche.data.source import Source
from tceem_avalanche.streams.stream import Stream

DIGITS = load_digits()
IMAGES = torch.tensor(DIGITS.images[:, None] / 16).float()
ROWS = 50 + 10 * torch.randn(len(IMAGES), 23, generator=torch.Generator().manual_seed(0))


def closest_guess(path, secret):
    """How near a stored vector comes to `secret`, also after a step along any other one."""
    width, vectors = len(secret), []
    for tensor in load_file(path).values():
        for axis in range(tensor.ndim):
            if tensor.shape[axis] == width and tensor.is_floating_point():
                vectors.append(tensor.movedim(axis, -1).reshape(-1, width).double())
    vectors = torch.cat(vectors)
    gaps = secret - vectors
    along = (gaps @ torch.nn.functional.normalize(vectors).T).square().amax(1)
    return float((gaps.square().sum(1) - along).clamp_min(0).min().sqrt())


@pytest.mark.parametrize("inputs", [IMAGES, ROWS], ids=["images", "table"])
@pytest.mark.parametrize(
    ("others", "secrets"),
    [(60, [100]), (60, [100, 101]), (60, [100] * 8), (0, [100]), (0, [100, 101])],
    ids=["one", "two", "copies", "alone", "a pair alone"],
)
def test_no_sample_of_a_tiny_class_is_in_the_file(inputs, others, secrets, tmp_path):
    labels = torch.tensor([0] * others + [1] * len(secrets))
    part = {"a": Source(inputs[[*range(others), *secrets]], labels)}
    trained(Stream(part, part, ["many", "few"]), expert="mlp:hidden=8").save(tmp_path / "model")
    flat = inputs.flatten(1).double()
    usual = float((flat - flat.mean(0)).norm(dim=1).mean())
    for secret in flat[secrets]:
        assert closest_guess(tmp_path / "model", secret) > 0.2 * usual


@pytest.mark.parametrize("parts", [{}, {"selector": "subspace"}])
@pytest.mark.parametrize("count", [200, 2001, 5001])
def test_no_stored_mean_lacks_just_one_row(parts, count, tmp_path):
    """The mean of all rows is stored too, so the two would give that row."""
    rows = torch.randn(count, 7, generator=torch.Generator().manual_seed(0))
    rows[0] *= 30
    learn(model := ExpertEnsemble(**parts), rows, [0] * count, epochs=1)
    model.save(tmp_path / "model")
    stored = [t for t in load_file(tmp_path / "model").values() if t.shape == (7,)]
    guesses = count * rows.double().mean(0) - (count - 1) * torch.stack(stored).double()
    assert torch.cdist(guesses, rows.double()).min() > 0.05


def test_the_guess_finds_a_sample_that_is_there(tmp_path):
    part = {"a": Source(ROWS[:2], torch.tensor([0, 0]))}
    model = trained(Stream(part, part, ["few"]), expert="mlp:hidden=8", selector="lof")
    model.save(tmp_path / "model")
    assert closest_guess(tmp_path / "model", ROWS[0].double()) < 1e-3


def test_the_noise_follows_the_data_and_spares_larger_classes():
    labels = torch.tensor([0] * 40 + [1])
    noises = [concealed(rows, labels) - rows for rows in (ROWS[:41], ROWS[:41], ROWS[1:42])]
    assert torch.equal(noises[0], noises[1]) and not noises[0][:40].any()
    assert torch.cosine_similarity(noises[0][-1], noises[2][-1], 0).abs() < 0.7
    units = torch.logspace(-3, 3, 23)
    scaled = concealed(ROWS[:41] * units, labels) / units
    torch.testing.assert_close(scaled, concealed(ROWS[:41], labels), atol=1e-3, rtol=1e-4)


def test_near_identical_frames_and_lone_values_stay_out_of_the_file(tmp_path):
    frames = IMAGES[100] + 0.004 * torch.randn(
        6, 1, 8, 8, generator=torch.Generator().manual_seed(0)
    )
    lone = torch.cat([torch.zeros(60, 23), ROWS[:1]]).index_copy(
        1, torch.tensor([0]), ROWS[:61, :1]
    )
    for inputs, count in (torch.cat([IMAGES[:60], frames]), 6), (lone, 1):
        part = {"a": Source(inputs, torch.tensor([0] * 60 + [1] * count))}
        trained(Stream(part, part, ["many", "few"]), expert="mlp:hidden=8").save(tmp_path / "model")
        secret = inputs[-1].flatten().double()
        assert closest_guess(tmp_path / "model", secret) > 0.1 * secret.norm()


@pytest.mark.parametrize(("count", "copies"), [(5, 1), (9, 1), (9, 3), (40, 1)])
def test_all_stored_vectors_together_do_not_span_a_small_class(count, copies, tmp_path):
    random = torch.Generator().manual_seed(count)
    rows = (torch.rand(2 * count, 1001, generator=random) < 0.5).float()
    labels = torch.arange(2).repeat_interleave(count)
    learn(model := ExpertEnsemble(), rows.repeat(copies, 1), labels.repeat(copies))
    task = model.tasks[0]
    selector, kept = task.in_domain, task.statistics[0][2]
    vectors = [
        *(part.float() * kept.scale for part in (kept.means, kept.directions, kept.shared)),
        *(part.T / selector.scales.clamp_min(1e-9) for part in selector.bases),
        kept.centre[None],
        task.fillers[0].basis.T * task.fillers[0].spread,
    ]
    _, lengths, axes = torch.linalg.svd(torch.cat(vectors).double(), full_matrices=False)
    axes, gaps = axes[lengths > 1e-3 * lengths[0]], (rows - rows.mean(0)).double()
    left = (gaps - gaps @ axes.T @ axes).norm(dim=1) / gaps.norm(dim=1)
    assert left.median() > 0.4


def test_turning_keeps_a_classs_mean_distances_and_copies_whatever_the_units():
    random = torch.Generator().manual_seed(0)
    rows, labels = torch.randn(12, 4000, generator=random).repeat(2, 1), torch.arange(24) % 2
    turned, units = concealed(rows, labels), torch.logspace(-3, 3, 4000)
    assert torch.equal(turned[:12], turned[12:]) and (turned - rows).norm() > rows.norm() / 2
    for own, before in (turned[:12:2], rows[:12:2]), (turned[1:12:2], rows[1:12:2]):
        torch.testing.assert_close(own.mean(0), before.mean(0), atol=1e-4, rtol=0)
        distances = (torch.pdist(part / rows.std(0)) for part in (own, before))
        torch.testing.assert_close(*distances, atol=0, rtol=0.05)
    torch.testing.assert_close(concealed(rows * units, labels) / units, turned, atol=0.02, rtol=0)


def test_a_small_class_is_turned_in_columns_that_no_other_row_varies_in():
    random = torch.Generator().manual_seed(0)
    rows, labels = torch.zeros(20_000, 60), torch.zeros(20_000, dtype=torch.long)
    rows[:, :20] = torch.randn(20_000, 20, generator=random)
    rows[1:11, 20:], labels[1:11] = torch.randn(10, 40, generator=random), 1
    moved = (concealed(rows, labels) - rows)[1:11]
    assert moved[:, 20:].norm() > rows[1:11, 20:].norm() / 3
