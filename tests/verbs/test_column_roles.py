import numpy as np
import pandas as pd
import pytest

from tceem_avalanche import ExpertEnsemble, TceemError, evaluate, learn, make_stream, predict
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.label_types import in_given_type
from tceem_avalanche.formats.reading import training_data
from tceem_avalanche.streams.own import own_stream

QUICK = {"selector": "ncm", "expert": "none"}
ROLES = {"label": "Outcome", "domain_column": "plant", "subject": "unit", "weight": "w"}


def table(count=80, seed=0, **columns):
    rows, random = np.arange(count), np.random.default_rng(seed)
    return pd.DataFrame({"x": random.normal(size=count) + 9 * (rows % 2), **columns})


def plants(seed=0):
    rows = np.arange(80)
    return table(
        seed=seed,
        outcome=["good", "defect"] * 40,
        plant=np.where(rows < 40, "north", "south"),
        unit=[f"u{seed}-{row // 4}" for row in rows],
        w=1.0 + rows % 3,
        part=rows // 2 % 5,
        target=rows % 2 * 0.5,
    )


def one(source, **roles):
    (data,) = training_data(source, "all", ColumnRoles(**roles)).values()
    return data


def test_stated_roles_beat_the_usual_headers():
    roles = ColumnRoles(**ROLES, ignore="target", categories=["part"])
    data = training_data(plants(), roles=roles)["south"]
    shape = data.own_format(None)
    assert shape.summary == "1 number ('x') and 1 category ('part')"
    samples = data.source(shape, {"good": 0, "defect": 1}).samples("cpu")
    assert samples.labels.tolist() == [0, 1] * 20
    assert samples.weights.tolist() == plants()["w"][40:].tolist()
    assert samples.groups.tolist() == [row // 4 for row in range(40)]


def test_the_commands_take_roles_and_learn_prints_them(cli, tmp_path):
    model, files = tmp_path / "m", [tmp_path / "0.csv", tmp_path / "1.csv"]
    for seed, file in enumerate(files):
        plants(seed).to_csv(file, index=False)
    roles = [f"--{key.replace('_', '-')}={header}" for key, header in ROLES.items()]
    roles += ["--ignore", "target", "--categories", "part"]
    text = cli("learn", model, files[0], *roles, "--selector", "ncm", "--epochs", 1).stdout
    assert (
        "Columns: label 'outcome', domain 'plant', subject 'unit', weight 'w', ignored 'target'.\n"
        "Inputs: 1 number ('x') and 1 category ('part').\n"
    ) in text
    assert "south" in cli("evaluate", model, files[1], *roles).stdout
    assert "20%" in cli("threshold", model, files[1], *roles, "--false-alarm-rate", 0.2).stdout
    stream = make_stream(f"{files[0]}:label=outcome:domain_column=plant:ignore=target+w+unit")
    assert [experience.dataset[0][0].shape for experience in stream.train_stream] == [(2,)] * 2


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"label": "outcom"}, "Did you mean 'outcome'"),
        ({"label": "outcome", "ignore": "outcome"}, "as label and as ignore"),
        ({"weight": "x"}, "has the weight '-"),
        ({"weight": "plant"}, "row 0 has the weight 'north'"),
        ({"domain_column": "plant"}, "not both"),
    ],
)
def test_a_role_that_cannot_hold_is_refused(roles, message):
    with pytest.raises(TceemError, match=message):
        one(plants(), **roles)


def test_a_role_needs_columns_and_leaves_the_models_inputs_alone(tmp_path):
    for source in tmp_path, (np.zeros((4, 2)), [0, 1, 0, 1]):
        with pytest.raises(TceemError, match="--subject names a column"):
            one(source, subject="unit")
    shape = one(plants(), label="outcome", ignore="unit").own_format(None)
    with pytest.raises(TceemError, match="reads 'part' as an input"):
        one(plants(), label="outcome", ignore=["unit", "part"]).own_format(shape)


def test_a_stream_says_how_it_takes_a_role(tmp_path):
    table(outcome=["good", "defect"] * 40).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(TceemError, match="PATH:label=COLUMN"):
        make_stream(tmp_path / "t.csv")


def test_a_header_or_a_file_beside_labels_points_to_the_keyword():
    for pair in (plants(), "outcome"), ("plants.csv", [0, 1]):
        with pytest.raises(TceemError, match="use label="):
            learn(ExpertEnsemble(), *pair)


def test_sample_weight_is_no_input_and_rows_of_no_weight_are_not_learned():
    rows = table(label=[0, 1] * 40, sample_weight=np.arange(80) % 4)
    for source in rows, (rows.drop(columns="label"), rows["label"]):
        data = one(source)
        assert (data.own_format(None).names, data.weights.tolist()) == (["x"], [1, 2, 3] * 20)
    assert own_stream(rows).train["data"].weights.min() == 1


def test_with_labels_every_column_is_an_input_but_the_index():
    rows = np.arange(80)
    names = "class", "domain", "donor", "is_test", "label", "patient", "timestamp"
    inputs = table(**dict.fromkeys(names, rows % 2), ticket=rows, subject=rows // 4, key=rows)
    data = one((inputs.set_index(["subject", "key"]), rows % 2))
    assert data.own_format(None).names == [*names[:-1], "ticket", "timestamp", "x"]
    assert (len(data), len(set(data.subject))) == (80, 20)


def test_no_undocumented_header_takes_a_role():
    rows = np.arange(80)
    data = one(
        table(
            label=rows % 2, is_valid=rows < 9, donor=rows % 3, mode=np.where(rows, "train", "bus")
        )
    )
    assert (len(data), data.own_format(None).names) == (80, ["donor", "is_valid", "mode", "x"])


@pytest.mark.parametrize(
    "classes",
    [[False, True], [3, 2**62 + 1], [0.0, 1.0], [0.5, 2.0], ["1", "2"], ["a", "b"]],
    ids=str,
)
def test_labels_come_back_in_their_type(classes, tmp_path):
    rows = table(20, label=classes * 10)
    learn(tmp_path / "m", rows, **QUICK)
    pd.testing.assert_series_equal(predict(tmp_path / "m", rows)["label"], rows["label"])


@pytest.mark.parametrize("classes", [[False, True], [3, 4], [0.0, 1.0], ["01", "a"]], ids=str)
def test_the_labels_of_a_csv_come_back_as_pandas_reads_them(classes, tmp_path):
    table(20, label=classes * 10).to_csv(file := tmp_path / "t.csv", index=False)
    learn(model := ExpertEnsemble(), file, **QUICK)
    pd.testing.assert_series_equal(predict(model, file)["label"], pd.read_csv(file)["label"])


def test_a_row_without_an_answer_has_a_missing_label():
    found = in_given_type(pd.Series(["True", "", "False"]), ["False", "True"])
    assert found.tolist() == [True, pd.NA, False]


@pytest.mark.parametrize(
    ("labels", "is_refused"),
    [
        (np.linspace(0, 1, 12), True),
        (np.random.default_rng(0).normal(size=500).round(1), True),
        (np.random.default_rng(0).integers(100, 900, 60), True),
        (np.arange(90) % 9 / 2, False),
        (np.arange(60), False),
        (np.arange(600) % 200 * 7, False),
    ],
)
def test_a_measurement_is_no_label(labels, is_refused):
    rows = table(len(labels), label=labels)
    for source in rows, (rows[["x"]].to_numpy(), labels):
        if is_refused:
            with pytest.raises(TceemError, match="not regression"):
                one(source)
        else:
            assert len(one(source).classes) == len(set(labels))
    assert len(one(rows, categories="label").classes) == len(set(labels))


def test_evaluate_takes_the_same_keywords():
    rows = table(outcome=["good", "defect"] * 40)
    result = learn(model := ExpertEnsemble(), rows, label="outcome", domain="a", **QUICK)
    assert (result.domains, list(result.learned), result.is_new_file) == (["a"], ["a"], False)
    assert evaluate(model, rows.assign(x=rows["x"] + 0.1), label="outcome").accuracy == 1
