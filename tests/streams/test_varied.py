"""Augmented and decoded batches come as Avalanche's own loader would give them."""

import threading

import pytest
import torch
from avalanche.benchmarks.utils.data_loader import TaskBalancedDataLoader
from fitting import pictures
from toys import write_images

from tceem_avalanche.formats.images.image_format import ImageFiles
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.loading import batched, source_of
from tceem_avalanche.streams.own import own_stream
from tceem_avalanche.streams.varied import augmented, benchmark_of


@pytest.mark.parametrize(("size", "group"), [(None, "train"), (48, "train"), (48, "eval")])
def test_augmented_batches_are_avalanches(size, group):
    first, second = (
        e.dataset for e in benchmark_of(augmented(pictures(), True, size)).train_stream
    )
    data = first.concat(second.subset([3, 1, 7])).with_transforms(group)
    loader = TaskBalancedDataLoader(data, batch_size=4, shuffle=True)
    fast = batched(loader)
    assert fast is not loader
    with seeded(0):
        found = list(fast)
    with seeded(0):
        torch.testing.assert_close(found, list(loader))
    assert found[0][0].shape[-1] == (size if size and group == "train" else 32)


def test_features_never_stand_in_for_augmented_images():
    stream = augmented(pictures(), True)
    data = benchmark_of(stream).train_stream[0].dataset
    loader = TaskBalancedDataLoader(data, batch_size=4)
    assert batched(loader, lambda source: source.inputs.mean(1)) is loader
    assert source_of(data) is None and source_of(data.eval()) is stream.train["a"]
    assert source_of(data.eval().replace_current_transform_group(str)) is None


def test_the_next_batch_is_decoded_while_this_one_trains(tmp_path, monkeypatch):
    write_images(tmp_path / "a", side=72)
    data = benchmark_of(augmented(own_stream(tmp_path, size=72), True)).train_stream[0].dataset
    started, read = threading.Semaphore(0), ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda *given: started.release() or read(*given))
    batches = iter(batched(TaskBalancedDataLoader(data, batch_size=4)))
    next(batches)
    assert started.acquire(timeout=30) and started.acquire(timeout=30)
