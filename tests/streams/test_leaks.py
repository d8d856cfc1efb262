import pytest
from PIL import Image
from toys import write_images

from tceem_avalanche import TceemError
from tceem_avalanche.formats.reading import evaluation_data, training_data
from tceem_avalanche.formats.splitting import COPIES, SUBJECTS
from tceem_avalanche.streams.catalogue import stream_specs


def load(path):
    return stream_specs(str(path))[0].load()


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """120 images, and the number of each by its pixels."""
    folder = write_images(tmp_path_factory.mktemp("frames"), ["x"], count=120, side=8)
    return folder, {Image.open(f).tobytes(): int(f.stem) for f in folder.glob("x/*")}


def manifest(frames, header, cells):
    rows = [f"x/{n}.png,{n // 4 % 2},{cells(n)}" for n in range(120)]
    (frames[0] / "m.csv").write_text("\n".join([f"path,label,{header}", *rows]))
    return frames[0] / "m.csv"


def subjects(frames, *inputs):
    pixels = [(image[0] * 255).round().byte().numpy().tobytes() for x in inputs for image in x]
    return {frames[1][content] // 4 for content in pixels}


def test_a_subject_is_on_one_side_of_every_split_in_all_domains(frames):
    file = manifest(frames, "domain,patient_id", lambda n: f"d{n % 2},{n // 4}{'.0' * (n % 2)}")
    stream = load(file)
    for split, counts in (stream, (24, 6)), (stream.for_validation(), (20, 4)):
        train, test = (
            subjects(frames, *(s.inputs for s in part.values()))
            for part in (split.train, split.test)
        )
        assert (len(train), len(test)) == counts and not train & test
    data = training_data(file)["d0"]
    learned = data.source(data.format_for(None), {"0": 0, "1": 1})
    for source in stream.train["d0"], learned:
        fitted, held = (subjects(frames, part.inputs) for part in source.samples("cpu").split())
        assert held and not fitted & held


def test_a_given_split_loses_the_test_frames_of_training_subjects(frames):
    file = manifest(frames, "subset,subject", lambda n: f"{'train' if n < 81 else 'test'},{n // 4}")
    stream = load(file)
    assert subjects(frames, stream.test["m"].inputs) == set(range(21, 30))
    assert (len(stream.train["m"]), stream.left_out) == (81, {SUBJECTS: 3})
    assert len(training_data(file)["m"]) == 81
    tested, left_out = evaluation_data(file)
    assert (len(tested["m"]), left_out) == (36, {SUBJECTS: 3})


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("split,subject", lambda n: f"{'train' if n % 4 else 'test'},{n // 4}", "Nothing is left"),
        ("subject", lambda n: "ann", "too few subjects"),
        ("subject", lambda n: n or "NA", "row 2: .* names no subject"),
    ],
)
def test_data_with_no_clean_test_set_is_refused(header, cells, message, frames):
    with pytest.raises(TceemError, match=message):
        load(manifest(frames, header, cells))


def test_copies_in_any_format_leave_the_test_and_validation_sets(tmp_path):
    for seed, folder in enumerate(["a/Train", "a/val", "a/test", "b/train", "b/test"]):
        write_images(tmp_path / folder, count=3, seed=seed)
    copies = ("a/Train", "a/test"), ("a/Train", "a/val"), ("a/val", "a/test"), ("a/Train", "b/test")
    for number, (original, copy) in enumerate(copies):
        image = Image.open(tmp_path / original / f"cat/{number % 3}.png")
        image.convert("RGB").save(tmp_path / copy / f"dog/copy{number}.bmp")
    stream = load(tmp_path)
    parts = stream.train, stream.held_out, stream.test
    assert [len(source) for part in parts for source in part.values()] == [6] * 5
    assert stream.left_out == evaluation_data(tmp_path)[1] == {COPIES: 4}


def test_copies_stay_on_one_side_of_a_split_that_is_made(tmp_path):
    for file in list(write_images(tmp_path / "a").glob("*/*")):
        Image.open(file).save(file.with_suffix(".tiff"))
    stream = load(tmp_path)
    for split, sizes in (stream, (16, 4)), (stream.for_validation(), (14, 2)):
        train, test = (
            {image.numpy().tobytes() for image in part["a"].inputs}
            for part in (split.train, split.test)
        )
        assert (len(train), len(test)) == sizes and not train & test
