import os

import pytest
from toys import write_images

from tceem_avalanche import TceemError, make_stream
from tceem_avalanche.formats.images.image_format import ImageFiles
from tceem_avalanche.formats.reading import training_data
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
        {r.subject for s in part.values() for r in s.inputs.entries}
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


def arranged(root, *folders, count=2):
    """Images of their own in each of `folders`."""
    for seed, folder in enumerate(folders):
        write_images(root / "new", ["x"], count=count, seed=seed)
        (root / folder).parent.mkdir(parents=True, exist_ok=True)
        (root / "new/x").rename(root / folder)
    return root


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("train/{}", "eval/{}"),
        ("train/{}", "holdout/{}"),
        ("Train/{}", "val/{}"),
        ("seg_train/{}", "seg_test/{}"),
        ("TrainImages/{}", "test1/{}"),
        ("{}/train", "{}/test"),
    ],
)
@pytest.mark.parametrize("classes", [["cat", "dog"], ["train", "unknown"]])
def test_split_folders_go_by_many_names(train, test, classes, tmp_path):
    if train.startswith("{}") and "train" in classes:
        classes = ["bus", "unknown"]
    arranged(tmp_path / "a", *(side.format(c) for side in (train, test) for c in classes))
    stream = load(tmp_path)
    assert (stream.classes, len(stream.train["a"]), len(stream.test["a"])) == (classes, 4, 4)
    (data,) = training_data(tmp_path / "a").values()
    assert {record.path.parent for record in data.inputs.entries} == {
        tmp_path / "a" / train.format(c) for c in classes
    }


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train"],
        ["cat", "test", "train", "unknown"],
        ["invalid", "valid"],
        ["known", "unknown"],
        ["known/ann", "unknown/bob"],
        ["cat", "unknown/street"],
        ["bus/film1", "car/film2", "train/film3"],
    ],
)
def test_a_class_may_be_named_like_a_split(folders, tmp_path):
    (data,) = training_data(arranged(tmp_path, *folders)).values()
    assert data.label.tolist() == [folder.split("/")[0] for folder in folders for _ in "12"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a/train/cat", "a/extra/cat"], "unclear what 'extra'"),
        (["train/cat", "unseen/cat"], "unclear what 'unseen'"),
        (["train/cat", "test_x/cat", "test_y/cat"], "unclear what 'test_x'"),
        (["train/cat", "test/cat", "more/cat"], "unclear what 'more'"),
        (["a/fit/cat", "a/fit/dog", "a/check/cat", "a/check/dog"], "unclear whether"),
        (["a/train", "a/test"], "no class folder"),
        (["all/a/train/cat", "all/a/test/cat"], "split where none is expected"),
        ([f"{s}/{d}/{c}" for s in ("train", "test") for d in "ab" for c in "xy"], "domains belong"),
        (["a_train/x", "a_test/x", "b_train/x", "b_test/x"], "domains belong"),
    ],
)
def test_an_ambiguous_layout_is_refused(folders, message, tmp_path):
    with pytest.raises(TceemError, match=message):
        load(arranged(tmp_path, *folders))


def test_one_domain_is_divided_by_class(tmp_path):
    arranged(tmp_path, *(f"{side}/c{n}" for side in ("train", "val") for n in (1, 2, 3, 4, 10)))
    benchmark = make_stream(tmp_path, experiences=2)
    assert [experience.task_name for experience in benchmark.train_stream] == ["c1-c3", "c4-c10"]
    for stream in benchmark.train_stream, benchmark.test_stream:
        assert [list(e.dataset.targets) for e in stream] == [[0, 0, 1, 1, 2, 2], [3, 3, 4, 4]]
    with pytest.raises(TceemError, match="5 classes, too few for 6"):
        load(tmp_path, experiences=6)


def test_no_image_vanishes_for_its_ending(tmp_path):
    arranged(tmp_path / "a", "cat", "dog")
    for old, new in ("cat/0.png", "cat/0.jfif"), ("cat/1.png", "cat/1"), ("dog/0.png", "dog/0.x"):
        (tmp_path / "a" / old).rename(tmp_path / "a" / new)
    (tmp_path / "a/dog/1.HEIC").write_text("the original of 1.png")
    (tmp_path / "a/dog/1.DNG").write_bytes((tmp_path / "a/dog/1.png").read_bytes())
    assert training_data(tmp_path / "a")["a"].label.tolist() == ["cat", "cat", "dog", "dog"]
    (tmp_path / "a/dog/2.HEIC").write_text("not converted yet")
    with pytest.raises(TceemError, match=r"2\.HEIC .*convert it"):
        load(tmp_path)


def test_domains_that_look_alike_are_one_but_classes_are_not(tmp_path, capsys):
    files = sorted(write_images(tmp_path).glob("*/*"))
    labels = ["caf\u00e9", "1", "cafe\u0301 ", "1.0", "None"]
    rows = [f"{f},{labels[i % 5]},{['Studio', 'studio'][i // 10]}" for i, f in enumerate(files)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,domain", *rows]), encoding="utf-8")
    stream = load(tmp_path / "m.csv")
    assert (list(stream.train), stream.classes) == (["Studio"], ["1", "1.0", "caf\u00e9", "None"])
    assert "'1', '1.0' are different classes" in capsys.readouterr().err
    assert list(training_data(tmp_path / "m.csv")) == ["Studio"]


def test_class_folders_side_by_side_stay_apart(tmp_path):
    arranged(tmp_path / "d", "train/a", "train/B", "test/a", "test/b")
    if (tmp_path / "d/train/A").exists():
        pytest.skip("this file system ignores case")
    arranged(tmp_path / "d", "train/A")
    assert [name.casefold() for name in load(tmp_path).classes] == ["a", "a", "b"]


def test_a_folder_that_only_wraps_the_images_is_no_class(tmp_path):
    root = arranged(tmp_path / "zoo", "cat/images", "dog/images", "emu/Images", count=5)
    stream = load(root)
    assert (list(stream.train), stream.classes) == (["zoo"], ["cat", "dog", "emu"])
    assert training_data(root)["zoo"].classes == ["cat", "dog", "emu"]


def test_a_single_class_makes_no_stream(tmp_path):
    with pytest.raises(TceemError, match="All images have the class 'good'"):
        load(arranged(tmp_path, "north/good", "south/good"))


def test_folder_names_become_printable(tmp_path):
    try:
        write_images(tmp_path / os.fsdecode(b"caf\xe9"), ["\x1b[2Jcat", "dog"])
    except OSError, UnicodeError:
        pytest.skip("this file system allows no such names")
    stream = load(tmp_path)
    assert (list(stream.train), stream.classes) == ([r"caf\xe9"], [r"\x1b[2Jcat", "dog"])
