"""drift, on tables and on images."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter
from toys import write_images

from tceem_avalanche import ExpertEnsemble, TceemError, drift, learn, predict

SMALL = {"expert": "mlp:hidden=8", "epochs": 8}


def line(name, size, seed, defects=0.1):
    random = np.random.default_rng([seed, ord(name)])
    is_defect = random.random(size) < defects
    columns = {
        "gap": 5 * is_defect + random.normal(size=size),
        "volts": 230 + 12 * (name == "b") + random.normal(size=size),
        "<b>hertz": 1.7e9 + 100 * random.normal(size=size),
        "shift": random.choice(["day", "night"], size),
        "label": np.where(is_defect, "defect", "good"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = ExpertEnsemble()
    learn(model, pd.concat([line(name, 400, 0).assign(domain=name) for name in "ab"]))
    model.save(path := tmp_path_factory.mktemp("drift") / "model")
    return path


@pytest.fixture
def model(saved):
    return ExpertEnsemble.load(saved)


def moved(found):
    return [(own["column"], own["measure"]) for own in found.columns if own["has_moved"]]


def test_held_out_inputs_in_any_mix_of_domains_seldom_count_as_drift(model):
    random, alarms = np.random.default_rng(0), 0
    for seed in range(1, 41):
        sizes = random.choice([1, 5, 50, 1000], 2)
        rows = pd.concat([line("a", sizes[0], seed), line("b", sizes[1], seed)])
        alarms += drift(model, rows).has_drifted
    assert alarms <= 2


def test_sparse_columns_rare_outliers_and_weights_raise_no_false_alarm():
    def rough(size, seed):
        rows, random = line("a", size, seed), np.random.default_rng(seed)
        rows["volts"] = rows.volts.mask(random.random(size) < 0.005, -9999)
        for number in range(6):
            rows[f"lab {number}"] = np.where(random.random(size) < 0.04, rows.gap**2, np.nan)
        return rows.assign(rare=random.random(size) < 0.001, cost=1 + 8 * (rows.label == "defect"))

    learn(model := ExpertEnsemble(), rough(600, 0), weight="cost")
    assert sum(drift(model, rough(2000, seed)).has_drifted for seed in range(1, 11)) == 0


def test_rows_with_empty_cells_are_familiar_among_several_domains():
    def gappy(size, seed):
        random = np.random.default_rng(seed)
        sites = np.arange(size) % 3
        numbers = random.normal(size=(size, 6)) + 3 * sites[:, None]
        rows = pd.DataFrame(numbers).add_prefix("x").mask(random.random((size, 6)) < 0.1)
        shifts = random.choice(["day", "night", "weekend"], size)
        return rows.assign(shift=shifts, label=random.choice(["a", "b"], size), domain=sites)

    learn(model := ExpertEnsemble(), gappy(600, 0), **SMALL)
    found = drift(model, gappy(2000, 1))
    assert found.unfamiliar < 0.05 and not found.has_drifted


def test_domains_that_read_columns_differently_are_compared_in_their_own(tmp_path):
    def other(seed):
        rows = line("b", 300, seed)
        return rows.assign(shift=np.nan, **{"<b>hertz": rows["<b>hertz"] - 1.7e9})

    learn(model := ExpertEnsemble(), line("a", 300, 0), domain="a")
    learn(model, other(0), domain="b")
    assert not drift(model, pd.concat([line("a", 300, 1), other(1)])).has_drifted
    found = drift(model, other(1).assign(volts=lambda rows: rows.volts + 1))
    assert moved(found) == [("volts", "mean")]
    found.write_json(tmp_path / "found")  # which refuses NaN
    assert sorted(own["column"] for own in found.columns) == ["<b>hertz", "gap", "volts"]


def test_a_column_that_moved_is_named_in_its_own_units(model):
    rows = line("b", 200, 1)
    rows["<b>hertz"] += 80
    found = drift(model, rows)
    assert found.has_drifted and moved(found) == [("<b>hertz", "mean")]
    own, learned = found.columns[0], line("b", 400, 0)["<b>hertz"]
    assert own["learned"] == pytest.approx(learned.mean(), abs=3)
    assert own["now"] == pytest.approx(rows["<b>hertz"].mean(), abs=0.1)
    assert own["deviations"] == pytest.approx(0.8, abs=0.25)
    ranks = predict(model, rows).query("domain == 'b'").familiarity
    expected = {"inputs": len(ranks), "unfamiliar": (ranks < 0.05).mean()}
    assert found.domains["b"] == pytest.approx(expected)


def test_a_dead_sensor_and_other_categories_are_drift(model):
    rows = line("a", 100, 1)
    assert moved(drift(model, rows.assign(**{"<b>hertz": np.nan}))) == [("<b>hertz", "empty")]
    assert moved(drift(model, rows.assign(shift="night"))) == [("shift", "categories")]


def test_more_defects_change_the_mix_of_answers(model):
    rows = line("a", 200, 1, defects=0.4)
    found = drift(model, rows)
    assert found.answers["defect"] == {
        "learned": pytest.approx((line("a", 400, 0).label == "defect").mean(), abs=0.01),
        "now": pytest.approx((predict(model, rows).label == "defect").mean()),
        "has_moved": True,
    }
    assert "the mix of answers has changed" in str(found)


def test_a_top_up_with_the_moved_inputs_ends_the_drift(model):
    def later(seed):
        rows = line("a", 200, seed)
        return rows.assign(volts=rows.volts - 5)

    assert drift(model, later(1)).p_values["familiarity"] < 1e-6
    learn(model, later(2), domain="a")
    assert (
        not drift(model, later(1)).has_drifted and not drift(model, line("a", 200, 3)).has_drifted
    )


def test_the_command_has_an_exit_status_for_drift_and_changes_no_model(saved, cli, tmp_path):
    before, rows, file = saved.read_bytes(), line("a", 100, 1), tmp_path / "rows.csv"
    reports = "--json", tmp_path / "found", "--html", tmp_path / "page"
    faulty = rows.astype(str)
    faulty.loc[6, "gap"] = "broken"
    for table, status in (rows, 0), (faulty, 1), (rows.assign(volts=rows.volts + 3), 3):
        table.to_csv(file, index=False)
        assert cli("drift", saved, file, *reports).exit_code == status
        found = json.loads((tmp_path / "found").read_text())
        assert found["has_drifted"] == (status == 3)
        assert list(found["unreadable"]) == ["row 7"] * (status == 1)
    assert "<b>" not in (page := (tmp_path / "page").read_text()) and "Drift in 100 inputs" in page
    for words, message in [
        (["--json", tmp_path / "page"], "--force"),
        (["--html", file, "--force"], "an input"),
        (["--false-alarm-rate", 5], "0.05 for 5%"),
    ]:
        with pytest.raises(TceemError, match=message):
            cli("drift", saved, file, *words)
    assert saved.read_bytes() == before


def test_the_least_familiar_images_are_shown(tmp_path):
    learn(model := ExpertEnsemble(), write_images(tmp_path / "a", count=30), **SMALL)
    new = write_images(tmp_path / "new", count=15, seed=1)
    assert not drift(model, new).has_drifted
    blurred = [Image.open(file).filter(ImageFilter.GaussianBlur(0.5)) for file in new.glob("*/*")]
    assert ("contrast", "mean") in moved(drift(model, blurred))
    for number in range(20):
        Image.new("L", (16, 16), number).save(new / f"dark-{number}.png")
    found = drift(model, new)
    assert found.p_values["familiarity"] < 1e-3
    assert all("dark-" in one["input"] for one in found.least_familiar[:20])
    found.write_html(tmp_path / "page")
    assert len(re.findall("data:image/png", (tmp_path / "page").read_text())) == 24
    (tmp_path / "broken.png").write_text("x")
    with pytest.raises(TceemError, match=r"(?s)no input that can be read.*broken"):
        drift(model, tmp_path / "broken.png")


def test_a_model_without_familiarity_is_tested_on_what_it_has(tmp_path):
    learn(model := ExpertEnsemble(), line("a", 100, 0), selector="ridge", **SMALL)
    found = drift(model, line("b", 30, 1))
    assert "familiarity" not in found.p_values and moved(found) == [("volts", "mean")]
    found.write_json(tmp_path / "found")
    assert json.loads((tmp_path / "found").read_text())["unfamiliar"] is None
