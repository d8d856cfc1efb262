import gzip
import hashlib
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tceem_avalanche import TceemError
from tceem_avalanche.formats.fingerprints import Fingerprint
from tceem_avalanche.formats.images.image_format import ImageFormat
from tceem_avalanche.formats.input_format import combined, input_format
from tceem_avalanche.formats.reading import evaluation_data, training_data
from tceem_avalanche.formats.splitting import COPIES, SUBJECTS
from tceem_avalanche.formats.tables.cells import number_in
from tceem_avalanche.streams.own import own_stream

CLEAN = "x10,site,label,x2\n1234.5,north,a,-0.25\n,South,b,3\n7,,a,1e-3\n"


def code(text):
    bits = f"{int(hashlib.sha256(text.encode()).hexdigest()[:4], 16):016b}"
    return [2 * int(bit) - 1 for bit in bits]


EXPECTED = torch.tensor(
    [[*code("north"), -0.25, 1234.5], [*code("south"), 3, np.nan], [*[0] * 16, 1e-3, 7]]
)
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "grouped": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-0", "−0"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "excel": "\ufeff" + CLEAN.replace("\n", ",,\r\n") + ",,,,,\r\n",
    "title": "Readings, May\n\n" + CLEAN + "# checked, twice\n",
    "missing": CLEAN.replace("\n,", "\nn/a,").replace(",,", ",NULL,"),
    "headers": CLEAN.replace("label", "Class").replace("site", "SITE"),
    "index": "".join(f"{n},{row}\n" for n, row in zip(["", 0, 1, 2], CLEAN.split(), strict=True)),
}


def saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return tmp_path / "t.csv"


def encoded(source, known=None):
    (data,) = training_data(source).values()
    shape = data.format_for(known)
    return shape, data.source(shape, dict.fromkeys(data.classes, 0)).inputs


def frame(count=60, **columns):
    random = np.random.default_rng(0)
    values = {"u": random.normal(size=count), "v": random.normal(size=count)}
    return pd.DataFrame({**values, "label": np.arange(count) % 2, **columns})


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_alike_for_learning_and_prediction(variant, tmp_path):
    shape = encoded(saved(tmp_path, CLEAN))[0]
    shape = input_format(shape.shape, json.loads(json.dumps(shape.preprocessing)))
    file = saved(tmp_path, VARIANTS[variant])
    for found in encoded(file)[1], encoded(file, shape)[1], shape.tensor(shape.open(file)):
        torch.testing.assert_close(found, EXPECTED, equal_nan=True)


def test_a_row_of_missing_values_keeps_its_place(tmp_path):
    table = encoded(frame())[0].open(saved(tmp_path, "u,v\n1,2\n,\n\n3,4\n,\n"))
    assert table.lines.tolist() == [2, 3, 5]


def test_a_quoted_cell_may_span_lines(tmp_path):
    (data,) = training_data(saved(tmp_path, 'a,label,b\n1,x,"red,\nbig, old, odd"\n2,y,z')).values()
    assert data.label.tolist() == ["x", "y"]


def test_gzip_parquet_and_frames_read_alike(tmp_path):
    table = pd.read_csv(saved(tmp_path, CLEAN))
    table.iloc[::-1, ::-1].convert_dtypes().iloc[::-1].to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    pair = table.drop(columns="label"), table["label"]
    sources = [
        tmp_path / "t.parquet",
        tmp_path / "t.csv.gz",
        table.astype({"site": "category"}),
        pair,
    ]
    for source in sources:
        torch.testing.assert_close(encoded(source)[1], EXPECTED, equal_nan=True)
    shape, sources = encoded(table)[0], [*sources, table[::-1], table[1:]]
    digests = [Fingerprint(d, shape).origin for s in sources for d in training_data(s).values()]
    assert len(set(digests[:-1])) == 1 and digests[-1] != digests[0]
    assert list(training_data(tmp_path / "t.csv.gz")) == ["t"]


@given(st.floats(-1e12, 1e12))
def test_numbers_are_read_as_python_writes_them(value):
    text = f"{value:,.2f}"
    assert (
        number_in(text, ".") == number_in(text.translate({44: 46, 46: 44}), ",") == round(value, 2)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no label column, only 'a', 'b'"),
        ("a,label\n", "no rows"),
        ("a,a,label\n1,2,x\n", "two columns named 'a'"),
        ("a,label\n1,5,x\n", "row 2 has more than 2 cells.*decimal comma"),
        ("label,a,b\nx,1,2\ny,1\n", "row 3 has 2 of 3 cells"),
        ("a,label\n1,x\n2,NA\n", "row 3 has the label 'NA'"),
        ('a,label\n"1,234",x\n5,y\n', "row 2 .*1,234, whose mark may be"),
        ("a;label\n1.234;x\n5;y\n", "row 2 has 1.234, whose mark may be"),
        ("a,label\n1.5,x\n2.5,y\n<0.1,x\n", "row 4 has '<0.1' among the numbers of 'a'"),
        ("a,label\n1.5 kg,x\n2 kg,y\n", "row 2 has '1.5 kg'"),
        ("a,label\n1.5,x\ninf,y\n", "row 3 has inf under 'a'"),
        ('a,label,b\n1,x,"odd\n2,y,z\n', "row 2 opens a double quote"),
        ('a,label,b\n1,x,"odd\n2,y,\n3,y,5"\n', "row 2 opens a double quote"),
        ("a,test,label\n1,0,x\n2,1,y\n", "'test' may be an input or the split"),
        ("label,a\nx,1\ny,2\nTotal,3\n", "row 4 is a 'Total' row"),
        ("id,label\n1,x\n2,y\n", "no input: not 'id'"),
    ],
)
def test_faults_are_named(text, message, tmp_path):
    with pytest.raises(TceemError, match=message):
        encoded(saved(tmp_path, text))


def test_identifiers_dates_and_the_label_again_are_no_inputs(capsys):
    rows = np.arange(60)
    table = frame(
        sampleID=rows * 7,
        name=[f"n{row}" for row in rows],
        filename=[f"{row}.wav" for row in rows],
        day=pd.date_range("2024-01-01", periods=6).repeat(10),
        label_name=["no", "yes"] * 30,
        sensor_id=rows % 3,
        type=["2", "4", "5more"] * 20,
        on=rows % 5 == 0,
        date=45300 + rows // 2,
        Id=rows / 8,
        timestamp=1_700_000_000 + rows * 37 % 60,
        time=rows % 30 / 100,
        Remarks=np.where(rows % 10 == 1, "failed twice", ""),
    )
    kinds = {column["name"]: column["kind"] for column in encoded(table)[0].columns}
    assert kinds == {
        **dict.fromkeys(["sensor_id", "type"], "category"),
        **dict.fromkeys(["Id", "on", "u", "v"], "number"),
    }
    assert "'sampleID'" in capsys.readouterr().err
    with pytest.raises(TceemError, match="'sample' numbers the rows"):
        encoded(frame(sample=rows[::-1] + 100))
    with pytest.raises(TceemError, match="'ticket' numbers the rows"):
        encoded(frame(ticket=40_000_000 + rows**3))
    with pytest.raises(TceemError, match="'visit_id' looks like an identifier that rows share"):
        encoded(frame(100, visit_id=np.arange(100) // 2))


def test_a_later_domain_may_bring_categories_but_no_columns():
    shape = encoded(frame(site=["1", "north"] * 30))[0]
    later = encoded(frame(2, site=[1.0, 2.5]), shape)[1]
    assert later[:, :16].tolist() == [code("1"), code("2.5")]
    other = encoded(frame(Site=["east", "west"] * 30))[0]
    assert combined(shape, other) == combined(other, shape) == other
    with pytest.raises(TceemError, match="differ in the columns 'site'"):
        combined(shape, encoded(frame())[0])
    with pytest.raises(TceemError, match="lacks the model's columns 'site'"):
        encoded(frame(), shape)
    with pytest.raises(TceemError, match="columns that the model lacks: 'w'"):
        encoded(frame(site="x", w=0.5), shape)
    with pytest.raises(TceemError, match=r"takes images .* not a table"):
        encoded(frame(), ImageFormat(3, 8, 8))


@pytest.mark.parametrize(("factor", "offset"), [(1, 1.7e9), (1e40, 0), (1e-40, 0), (1e15, 1e21)])
def test_float32_holds_any_unit(factor, offset):
    table = frame()
    found = encoded(table.assign(u=table["u"] * factor + offset))[1][:, 0]
    expected = (table["u"] - table["u"].mean()) / table["u"].std()
    np.testing.assert_allclose((found - found.mean()) / found.std(), expected, atol=1e-3)


def test_a_stream_leaves_out_copies_and_subjects_but_not_chance_twins():
    table = frame(patient=np.arange(60) // 3, phase=["Training"] * 40 + ["holdout"] * 20)
    table.loc[59, ["u", "v"]] = table.loc[0, ["u", "v"]]
    stream = own_stream(table)
    assert stream.left_out == {COPIES: 1, SUBJECTS: 2}
    assert stream.test["data"].inputs.equal(torch.tensor(table[["u", "v"]][42:59].values).float())
    coarse = table.drop(columns="patient").assign(u=table["u"] > 0, v=table["v"] > 0)
    assert own_stream(coarse).left_out == {}
    twice = own_stream(pd.concat([frame()] * 2))
    train, test = ({*part["data"].inputs[:, 0].tolist()} for part in (twice.train, twice.test))
    assert (len(train), len(test), train & test) == (48, 12, set())


def test_a_named_index_is_a_column(tmp_path):
    table = frame(subject=np.arange(60) // 3, site=["north", "south"] * 30)
    table.set_index(["subject", "site"]).to_parquet(tmp_path / "t.parquet")
    for source in tmp_path / "t.parquet", table.set_index("subject", drop=False):
        (data,) = training_data(source).values()
        assert data.groups().tolist() == table["subject"].tolist()
        assert encoded(source)[1].equal(encoded(table)[1])


def test_each_part_is_given_for_its_purpose_alone():
    table = frame(split=["train"] * 30 + ["val"] * 20 + ["test"] * 10)

    def size(table, part):
        return len(evaluation_data(table, part=part)[0]["data"])

    assert [size(table, "test"), size(table, "validation"), size(table[:50], "test")] == [
        10,
        20,
        20,
    ]
    assert size(frame(), "test") == size(frame(), "validation") == 60
    for rows in table[:30], table[50:]:
        with pytest.raises(TceemError, match="no validation rows"):
            size(rows, "validation")


def test_arrays_of_floats_are_tables_and_others_stay_as_they_are():
    values, labels = np.random.default_rng(0).normal(size=(6, 12)), [0, 1.0] * 3
    values[0, 0] = np.nan
    shape, inputs = encoded((values, labels))
    torch.testing.assert_close(inputs, torch.tensor(values).float(), equal_nan=True)
    assert shape.names[10] == "10" and training_data((values, labels))["data"].classes == ["0", "1"]
    shape, inputs = encoded((tokens := torch.arange(12).view(6, 2), [0, 1] * 3))
    assert shape.preprocessing == {} and inputs.equal(tokens)
    with pytest.raises(TceemError, match="matches columns by name"):
        encoded((values[:, :2], labels), encoded(frame())[0])
    with pytest.raises(TceemError, match="one class for each"):
        encoded((values, labels[1:]))
