import shutil

import pytest
from toys import write_images

from tceem_avalanche import TceemError
from tceem_avalanche.data.images import ImageFiles
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.streams.catalogue import stream_specs


def load(path, **options):
    return stream_specs(str(path), **options)[0].load()


def test_classes_are_matched_by_name_and_stray_files_ignored(tmp_path):
    write_images(tmp_path / "day10", ["ant", "cat", "dog"])
    write_images(tmp_path / "day2", ["cat", "Dog"], domain=1)
    for stray in ".DS_Store", "day2/cat/._0.png", "day2/cat/Thumbs.db", "notes.txt":
        (tmp_path / stray).write_text("x")
    stream = load(tmp_path)
    assert (list(stream.train), stream.classes) == (["day2", "day10"], ["ant", "cat", "Dog"])
    assert stream.train["day2"].labels.tolist() == [1] * 8 + [2] * 8
    assert stream.test["day10"].labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert list(load(tmp_path, domains=["DAY10", "day2"]).train) == ["day10", "day2"]
    assert load(tmp_path).fingerprint == stream.fingerprint != load(tmp_path, seed=1).fingerprint


def test_a_given_split_is_kept_and_a_leak_is_reported(tmp_path):
    write_images(tmp_path / "a/Train", count=3)
    write_images(tmp_path / "a/test", count=4, seed=1)
    shutil.copy(tmp_path / "a/Train/cat/0.png", tmp_path / "a/test/cat/copy.png")
    with pytest.warns(TceemWarning, match=r"(?s)1 images are in both.*copy\.png"):
        stream = load(tmp_path)
    assert (len(stream.train["a"]), len(stream.test["a"])) == (6, 9)


def test_photos_are_read_lazily_and_a_subject_stays_on_one_side(tmp_path):
    rows = ["path,label,domain,subject"]
    for domain in 0, 1:
        for file in sorted(
            write_images(tmp_path / str(domain), domain=domain, side=72 + domain).glob("*/*")
        ):
            rows.append(f"{file.relative_to(tmp_path)},{file.parent.name},d{domain},s{file.stem}")
    (tmp_path / "m.csv").write_text("\n".join(rows))
    stream = load(tmp_path / "m.csv")
    train, test = (
        {r.subject for s in part.values() for r in s.inputs.records}
        for part in (stream.train, stream.test)
    )
    assert (len(train), len(test), len(train | test)) == (8, 2, 10)
    assert isinstance(stream.train["d1"].inputs, ImageFiles)
    assert stream.train["d1"][0][0].shape == (3, 224, 224)


def test_attack_is_class_1_by_name_and_an_unknown_spelling_is_an_error(tmp_path):
    write_images(tmp_path / "a", ["Attack", "Live"])
    stream = load(tmp_path)
    assert stream.is_pad and stream.train["a"].labels.tolist() == [1] * 8 + [0] * 8
    write_images(tmp_path / "a", ["Non-Attack"], seed=1)
    with pytest.raises(TceemError, match="'Non-Attack'"):
        load(tmp_path)


def test_a_wrong_layout_is_explained(tmp_path):
    with pytest.raises(TceemError, match="no images"):
        load(tmp_path)
    with pytest.raises(TceemError, match="no class folder"):
        load(write_images(tmp_path))
