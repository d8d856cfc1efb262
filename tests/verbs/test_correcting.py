"""Undoing one record, the warning that calls for it, and renaming a class."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toys import blobs, trained

from tceem_avalanche import (
    ExpertEnsemble,
    TceemError,
    evaluate,
    forget,
    inspect,
    learn,
    predict,
    rename_class,
    threshold,
)
from tceem_avalanche.errors import TceemWarning

#: The column that each class moves. Two are the same class.
MOVES = {"defect": 0, "good": 1, "ok": 1, "dent": 2}
SWAPPED = {"label": {"good": "defect", "defect": "good"}}


def rows(size, seed, classes=("good", "defect"), domain="line"):
    random = np.random.default_rng(seed)
    labels = random.choice(classes, size)
    values = random.normal(size=(size, 4)) + 3 * np.eye(4)[[MOVES[label] for label in labels]]
    values[:, 3] += 8 * (domain != "line")
    return pd.DataFrame(values, columns=list("wxyz")).assign(label=labels, domain=domain)


def learned(*parts, **options):
    model = ExpertEnsemble()
    for part in parts:
        learn(model, part, **options)
    return model


def answers(model, test):
    return predict(model, test, probabilities=True)


def test_a_mislabelled_top_up_is_noticed_listed_and_undone_exactly(cli, tmp_path):
    first, later, other = rows(150, 0), rows(60, 1), rows(60, 2, domain="cell")
    learn(file := tmp_path / "model", first)
    with pytest.warns(TceemWarning, match=r"sure are 'good'.*such as 'defect'.*--record line/2"):
        learn(file, rows(90, 3, ("good", "defect", "dent")).replace(SWAPPED))
    said = [str(learn(file, part)) for part in (other, later)]
    accuracy = re.search(r"accuracy: ([\d.]+%)", said[1])[1]
    assert re.search(rf"line/3 +60 +{accuracy} of \d+ .* defect, good", cli("inspect", file).stdout)

    assert cli("forget", file, "--record", "line/2").stdout.startswith("Forgot line/2.")
    test = pd.concat([rows(50, 4), rows(50, 5, domain="cell")])
    pd.testing.assert_frame_equal(
        answers(file, test), answers(learned(first, other, later), test), check_exact=True
    )
    forget(file, record="line/3")
    learn(file, later)
    assert re.findall(r"\w+/\d", cli("inspect", file).stdout) == ["line/1", "cell/1", "line/4"]


def test_undoing_a_top_up_that_reads_columns_otherwise_takes_its_format_along():
    first = rows(200, 0).assign(note=np.nan)
    odd = rows(120, 1).replace(SWAPPED).assign(note=["a", "b"] * 60, y=np.nan)
    model, expected = learned(first), learned(first)
    with pytest.warns(TceemWarning, match="contradict what line has learned"):
        learn(model, odd)
    assert model.input_shape != expected.input_shape
    forget(model, record="line/2")
    assert (model.preprocessing, inspect(model)) == (expected.preprocessing, inspect(expected))
    test = rows(50, 2).assign(note="a")
    pd.testing.assert_frame_equal(answers(model, test), answers(expected, test), check_exact=True)


def test_right_labels_contradict_nothing_where_the_classes_overlap():
    def noisy(seed):
        frame = rows(200, seed)
        frame[["w", "x"]] += 2 * np.random.default_rng([seed, 1]).normal(size=(200, 2))
        return frame

    records = inspect(learned(*map(noisy, range(4)))).records
    assert [one.name for one in records] == ["line/1", "line/2", "line/3", "line/4"]
    assert all(one.samples == 200 and 0.65 < one.accuracy < 0.95 for one in records)


def test_a_new_class_or_inputs_that_have_moved_contradict_nothing():
    moved = rows(60, 2).replace(SWAPPED).assign(z=lambda frame: frame.z + 20)
    assert len(learned(rows(150, 0), rows(60, 1, ("dent", "good")), moved).tasks) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forget --record line/2", "Choose from: line/1"),
        ("forget --record line/1", "only record"),
        ("forget line/1", "as --record line/1"),
        ("forget", "either a DOMAIN"),
        ("forget line --record line/1", "either a DOMAIN"),
        ("rename-class god fine", "Did you mean 'good'"),
        ("rename-class good good", "already"),
        ("rename-class good Defect", "would leave one class"),
        ("rename-class good \u200b", "is empty"),
    ],
)
def test_a_refusal_leaves_the_model(words, message, cli, one_record):
    before, (command, *rest) = one_record.read_bytes(), words.split()
    with pytest.raises(TceemError, match=message):
        cli(command, one_record, *rest)
    assert one_record.read_bytes() == before


@pytest.fixture(scope="module")
def one_record(tmp_path_factory):
    learn(file := tmp_path_factory.mktemp("one") / "model", rows(200, 0))
    return file


def test_a_new_name_changes_no_answer_and_keeps_the_threshold(one_record):
    model, test = ExpertEnsemble.load(one_record), rows(300, 2)
    threshold(model, rows(400, 1), false_alarm_rate=0.2)
    before = answers(model, test)
    assert rename_class(model, "Good", "accepted").classes == ["accepted", "defect"]
    after = answers(model, test).rename(columns={"p(accepted)": "p(good)"})
    after["label"] = after["label"].replace("accepted", "good")
    pd.testing.assert_frame_equal(after, before, check_like=True, atol=1e-4)


def test_a_name_from_another_domain_gives_the_model_that_had_it_all_along(cli, tmp_path):
    line, cell = rows(100, 0), rows(100, 1, ("ok", "defect"), "cell")
    learned(line, cell).save(file := tmp_path / "model")
    assert "ok now belongs to good" in cli("rename-class", file, "ok", "good").stdout
    expected, test = learned(line, cell.replace("ok", "good")), rows(100, 2, domain="cell")
    pd.testing.assert_frame_equal(answers(file, test), answers(expected, test), atol=1e-4)


@pytest.mark.parametrize("selector", ["auto", "ncm", "ridge"])
def test_two_classes_of_one_record_add_up(selector):
    model = learned(rows(400, 0, ("ok", "good", "defect", "dent")), selector=selector)
    test = rows(300, 1, ("good", "good", "defect", "dent"))
    before = answers(model, test)
    threshold(model, test, false_alarm_rate=0.1, normal="good")
    with pytest.warns(TceemWarning, match="thresholds"):
        rename_class(model, "ok", "good")
    after = answers(model, test)
    assert (after["p(good)"] - before["p(good)"] - before["p(ok)"]).abs().mean() < 0.03
    assert evaluate(model, test).accuracy > 0.9


@pytest.mark.parametrize("expert", ["trees", "mlp:hidden=8"])
def test_joined_classes_survive_saving_and_merging(expert, tmp_path):
    parts = (rows(90, 0, ("ok", "good", "defect"), domain) for domain in ("line", "cell"))
    learned(*parts, expert=expert).save(file := tmp_path / "model")
    rename_class(file, "ok", "good")
    (model := ExpertEnsemble.load(file)).merge(["line", "cell"])
    assert inspect(model).records[0].classes == ["defect", "good"]
    assert evaluate(model, rows(100, 1)).accuracy > 0.9


@pytest.fixture
def stale(tmp_path):
    """A file of format 3 with thresholds, and labelled rows that are new to it."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/defaults-3.zip") as archive:
        about = json.loads(archive.read("thresholds.json"))
        file = archive.extract("thresholds.safetensors", tmp_path)
    return file, pd.DataFrame(about["table"]).assign(label=about["truth"])


def test_stale_thresholds_are_shown_follow_a_new_name_and_are_set_again_quietly(stale, cli):
    file, held_out = stale
    names = {"good": "acceptable", "defect": "cracked"}  # in the other order, and neither says
    for old, new in names.items():
        rename_class(file, old, new)
    assert re.search("Thresholds: stale.*against acceptable: a", cli("inspect", file).stdout)
    found = threshold(file, held_out.replace(names), false_alarm_rate=0.1)
    assert found.normal == "acceptable" and "stale" not in inspect(file).facts["Thresholds"]


def test_undoing_a_record_says_that_it_removes_stale_thresholds(stale):
    with pytest.warns(TceemWarning, match="were removed"):
        forget(stale[0], record="b/1")
    assert "Thresholds" not in inspect(stale[0]).facts


def test_class_numbers_can_be_named_but_not_joined():
    model = trained(blobs(2, class_il=True))
    assert rename_class(model, "0", "zero").classes == ["zero", "1", "2", "3"]
    with pytest.raises(TceemError, match="class numbers"):
        rename_class(model, "1", "zero")
