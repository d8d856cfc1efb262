import struct
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchvision.datasets import mnist

from tceem_avalanche import TceemError, make_stream

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28), dtype=np.uint8)
PADDED = np.pad(IMAGES, ((0, 0), (2, 2), (2, 2))) / 255


@pytest.fixture
def data_dir(tmp_path):
    for name in "MNIST", "FashionMNIST":
        (raw := tmp_path / name / "raw").mkdir(parents=True)
        for part in "train", "t10k":
            (raw / f"{part}-images-idx3-ubyte").write_bytes(
                struct.pack(">4i", 2051, 20, 28, 28) + IMAGES.tobytes()
            )
            (raw / f"{part}-labels-idx1-ubyte").write_bytes(
                struct.pack(">2i", 2049, 20) + bytes(range(10)) * 2
            )
    return tmp_path


def contents(experience):
    inputs, labels, tasks = zip(
        *(experience.dataset[i] for i in range(len(experience.dataset))), strict=True
    )
    assert set(tasks) == {0}
    return torch.cat(inputs).numpy(), list(labels)


@pytest.mark.parametrize(
    ("name", "labels"),
    [("split-mnist", [0, 1]), ("split-fashion", [0, 1]), ("split-mnist-class-il", [4, 5])],
)
def test_split_streams(name, labels, data_dir):
    benchmark = make_stream(name, data_dir=data_dir)
    inputs, found = contents(benchmark.train_stream[2])
    np.testing.assert_allclose(inputs, PADDED[[4, 5, 14, 15]], atol=1e-6)
    assert (len(benchmark.test_stream), found) == (5, labels * 2)


def test_samples_takes_the_first_images(data_dir):
    benchmark = make_stream("rotated-mnist:samples=9", data_dir=data_dir)
    for experience, count in (benchmark.train_stream[0], 9), (benchmark.test_stream[0], 3):
        np.testing.assert_allclose(contents(experience)[0], PADDED[:count], atol=1e-4)


def test_rotations_spread_over_half_a_turn(data_dir):
    benchmark = make_stream("rotated-mnist", data_dir=data_dir, experiences=4)
    assert [e.task_name for e in benchmark.train_stream] == [
        f"{a}-degrees" for a in (0, 45, 90, 135)
    ]
    np.testing.assert_allclose(
        contents(benchmark.test_stream[2])[0], np.rot90(PADDED, axes=(1, 2)), atol=1e-4
    )


def test_each_permutation_is_the_same_in_train_and_test(data_dir):
    benchmark = make_stream("permuted-mnist", data_dir=data_dir)
    first, second, test = (
        contents(e)[0] for e in (*benchmark.train_stream[:2], benchmark.test_stream[1])
    )
    assert len(benchmark.train_stream) == 5
    assert np.array_equal(second, test) and not np.array_equal(first, second)
    np.testing.assert_allclose(
        np.sort(first.reshape(20, -1)), np.sort(PADDED.reshape(20, -1)), atol=1e-6
    )


def test_missing_data_says_which_files_go_where(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise URLError("offline")

    monkeypatch.setattr(mnist, "download_and_extract_archive", offline)
    with pytest.raises(TceemError, match=r"train-images-idx3-ubyte\.gz.*MNIST.raw"):
        make_stream("split-mnist", data_dir=tmp_path)
