import hashlib

import numpy as np
import pandas as pd
import pytest
from pandas.util import hash_array

from tceem_avalanche import ExpertEnsemble, TceemError, evaluate, learn, threshold
from tceem_avalanche.data.overlap import tally
from tceem_avalanche.formats.fingerprints import Fingerprint, Recogniser
from tceem_avalanche.formats.reading import training_data

QUICK = {"selector": "ncm", "epochs": 1}


def table(count, seed=0, classes=("good", "defect")):
    numbers = np.arange(count) % len(classes)
    values = np.random.default_rng(seed).normal(size=(count, 3)) + 8 * numbers[:, None]
    return pd.DataFrame(values).add_prefix("x").assign(label=np.array(classes)[numbers])


def is_recognised(learned, given):
    first, later = (next(iter(training_data(source).values())) for source in (learned, given))
    own = Fingerprint(first, shape := first.own_format(None))
    return Recogniser(later).overlaps(shape, [own.origin], own.tallies, len(first))


def test_rows_are_known_by_what_the_model_reads(tmp_path):
    rows = table(400)
    rows.to_csv(tmp_path / "t.csv", index=False, float_format="%.13g")
    narrow = rows.astype({"x0": "float32"})
    for same in rows.assign(shift="night", w=0.5), tmp_path / "t.csv", narrow[50:300]:
        assert is_recognised(rows, same)
    values, labels = rows.iloc[:, :3].to_numpy(), rows["label"]
    assert is_recognised((values, labels), (values.astype(np.float32), labels))
    assert not any(is_recognised(rows, table(400, seed)) for seed in range(1, 20))


@pytest.mark.parametrize("coarse", [False, True])
def test_a_table_that_has_grown_at_either_end_is_known(coarse):
    rows = table(3000).round(-1 if coarse else 9)
    assert is_recognised(rows[:30], rows) and is_recognised(rows[-30:], rows)
    assert not is_recognised(rows[:30], rows[30:].assign(x0=lambda t: t["x0"] + 0.5))


def test_learned_rows_are_found_among_twenty_times_as_many():
    rows = table(40_000)
    assert is_recognised(rows[::20], rows)


def test_the_fingerprints_in_a_file_of_format_3_still_match():
    rows = table(200)
    hashes = np.zeros(200, dtype=np.uint64)
    for name in "x0", "x1", "x2":
        hashes = hashes * np.uint64(1_000_003) + hash_array(rows[name].to_numpy())
    pairs = sorted(zip(hashes.tolist(), rows["label"], strict=True))
    origin = hashlib.sha256(repr(pairs).encode()).hexdigest()
    shape = training_data(rows)["data"].own_format(None)
    assert Recogniser(training_data(rows.assign(w=0.5))["data"]).is_same(shape, [origin])
    assert Recogniser(training_data(rows[20:])["data"]).overlaps(shape, [], [tally(hashes)], 200)


def test_the_verbs_refuse_rows_that_were_learned():
    rows = table(1000)
    learn(model := ExpertEnsemble(), rows[:60], domain="a", **QUICK)
    with pytest.raises(TceemError, match="was trained on"):
        threshold(model, rows[:60].assign(checked_by="Ann"), false_alarm_rate=0.2)
    with pytest.raises(TceemError, match="would count twice"):
        learn(model, rows, domain="a")
    assert "nothing was added" in learn(model, rows[:60][::-1], domain="a")


def test_classes_that_one_source_tells_apart_stay_apart(capsys):
    names = "1", "10", "1,000", "10,000", "a", "A"
    rows = table(120, classes=names)
    sites = np.where(rows["label"].isin(["A", "1"]), "north", "south")
    learn(model := ExpertEnsemble(), rows.assign(domain=sites), **QUICK)
    assert sorted(model.class_names) == sorted(names)
    assert "'A', 'a' are different classes" in capsys.readouterr().err
    counts = evaluate(model, table(30, 1, names[3:])).overall["classes"]
    assert [counts[name]["samples"] for name in names] == [0, 0, 0, 10, 10, 10]


@pytest.mark.parametrize("header", ["domain", "genotype"])
def test_domains_and_categories_that_are_read_as_one_get_a_note(header, capsys):
    training_data(table(6).assign(**{header: ["Aa", "aa", "b"] * 2}))
    assert "'Aa', 'aa'. Rename" in " ".join(capsys.readouterr().err.split())
    training_data(table(6).assign(**{header: ["a", "b"] * 3}))
    assert not capsys.readouterr().err


def test_classes_match_across_sources_and_one_alone_has_no_accuracy():
    model = ExpertEnsemble()
    assert "accuracy:" not in learn(model, table(40, classes=["cat"]), domain="a", **QUICK)
    with pytest.raises(TceemError, match="knows only the class 'cat'"):
        evaluate(model, table(10, 1, ["cat"]))
    learn(model, table(40, 2, ["Cat", "dog"]), domain="b", epochs=1)
    assert model.class_names == ["cat", "dog"]
