import datetime
import gzip

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tceem_avalanche import TceemError
from tceem_avalanche.formats.reading import training_data
from tceem_avalanche.formats.tables.table_files import read_sheet
from tceem_avalanche.formats.tables.table_format import TableFormat, category_code

TABLE = pd.DataFrame(
    {
        "Größe": [1.5, np.nan, -2.25, 4000.0],
        "year": [2020, 2020, 2021, 2021],
        "site": ["Nîmes", "€ zone", "a; b, c", "Nîmes"],
        "label": ["usé", "cassé", "usé", "cassé"],
    }
)


def read(source):
    (data,) = training_data(source).values()
    shape = data.own_format(None)
    return shape, data.inputs.read(shape), data.label.tolist()


def assert_as_the_frame(source):
    shape, inputs, labels = read(source)
    assert (shape, labels) == (read(TABLE)[0], TABLE["label"].tolist())
    for found in inputs, shape.tensor(shape.open(source)):
        torch.testing.assert_close(found, read(TABLE)[1], equal_nan=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", "\t."])
def test_a_csv_reads_alike_in_each_encoding(encoding, separator, mark, tmp_path):
    text = TABLE.to_csv(sep=separator, decimal=mark, index=False, lineterminator="\r\n")
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode(encoding)))
    assert_as_the_frame(tmp_path / "t.csv")
    assert_as_the_frame(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding, tmp_path):
    text = "x,label\n" + "0.123456789,good\n" * 70_000 + "1,usé\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "t.csv")[2][-1] == "usé"


@given(
    st.lists(st.text('ab ,;"#é€Ã©ß日', min_size=1).map("x{}x".format), min_size=1, max_size=6),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_text_comes_back_as_pandas_wrote_it(tmp_path_factory, cells, encoding):
    file = tmp_path_factory.mktemp("csv") / "t.csv"
    pd.DataFrame({"text": cells, "n": 1}).to_csv(file, index=False, encoding=encoding)
    assert read_sheet(file, [], lambda _: True).frame["text"].tolist() == cells


def test_a_column_may_change_its_type_between_chunks(tmp_path, monkeypatch):
    rows = "1,1,1,,true,a", "2,2,2,,false,b", "3,2.5,x,late,,a", "4,,3,,true,b", "5,7,4,,false,a"
    (tmp_path / "t.csv").write_text("\n".join(["n,real,mixed,text,flag,label", *rows]))
    shape, inputs, labels = read(tmp_path / "t.csv")
    monkeypatch.setattr("tceem_avalanche.formats.tables.csv_files._CHUNK_ROWS", 2)
    assert read(tmp_path / "t.csv")[::2] == (shape, labels)
    torch.testing.assert_close(read(tmp_path / "t.csv")[1], inputs, equal_nan=True)
    assert inputs[:, 17].tolist() == [1, 2, 3, 4, 5]


def test_rows_without_data_change_no_type_and_no_row_number(tmp_path):
    (tmp_path / "t.csv").write_text("May\nn,label\n1,a\n\n# checked\nn,label\n,\n2,b\n\n")
    sheet = read_sheet(tmp_path / "t.csv", [lambda cells: "label" in cells], "label".__eq__)
    assert (sheet.lines.tolist(), sheet.frame["n"].dtype) == ([3, 8], np.int64)


def test_a_workbook_may_have_a_title_and_other_sheets(tmp_path):
    with pd.ExcelWriter(file := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["made in May"], "By": ["Ann"]}).to_excel(book, sheet_name="notes")
        TABLE.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
        book.sheets["rows"]["A1"] = "Readings"
    assert_as_the_frame(file)
    TABLE.assign(label=["a", "b", None, "a"]).to_excel(file, index=False, startrow=2)
    with pytest.raises(TceemError, match="row 6 has no label"):
        read(file)
    with pd.ExcelWriter(file) as book:
        for name in "may", "june":
            TABLE.to_excel(book, sheet_name=name)
    with pytest.raises(TceemError, match="both 'may' and 'june' hold a table"):
        read(file)


def test_a_cell_that_is_merged_over_rows_holds_for_each(tmp_path):
    TABLE.set_index(["year", "site"]).to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    assert_as_the_frame(tmp_path / "t.xlsx")


def test_the_partitions_of_parquet_are_columns(tmp_path):
    TABLE.to_parquet(tmp_path / "readings", partition_cols=["year"])
    (tmp_path / "readings/_SUCCESS").touch()
    assert_as_the_frame(tmp_path / "readings")
    assert list(training_data(tmp_path / "readings")) == ["readings"]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.xls", "t.parquet"])
@pytest.mark.parametrize("content", [b"", np.random.default_rng(0).bytes(3000)], ids=len)
def test_a_damaged_file_gets_a_message(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TceemError, match=name):
        read(tmp_path / name)


def test_declared_types_count(tmp_path):
    rows = np.arange(40)
    table = pd.DataFrame(
        {
            "band": pd.cut(rows * 7 % 40 / 4, 12),
            "day": [datetime.datetime(2024, 1, 1 + row % 3) for row in rows],
            "on": pd.array([True, False, None, True] * 10),
            "part": pd.Categorical(rows % 7),
            "wait": pd.to_timedelta(rows % 5 * 90, unit="s"),
            "label": rows % 2,
        }
    )
    shape, inputs, _ = read(table)
    assert [(c["name"], c["kind"]) for c in shape.columns] == [
        ("band", "category"),
        ("on", "number"),
        ("part", "category"),
        ("wait", "number"),
    ]
    torch.testing.assert_close(inputs[:3, 16], torch.tensor([1, 0, np.nan]), equal_nan=True)
    assert inputs[3, 17:].tolist() == [*category_code("3"), 270]
    assert shape.tensor(shape.open(table.astype({"part": float})))[:, 17:].equal(inputs[:, 17:])


def test_long_whole_numbers_keep_every_digit(tmp_path):
    ids = pd.array([2**62 + row % 3 for row in range(11)] + [None], dtype="Int64")
    table = pd.DataFrame({"sensor_id": ids, "subject": ids[::-1], "label": [0, 1] * 6})
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in table, tmp_path / "t.csv":
        shape, inputs, _ = read(source)
        assert inputs[1].tolist() == category_code(str(2**62 + 1)).tolist()
        assert shape.tensor(shape.open(tmp_path / "t.csv")).equal(inputs)
        assert len(set(next(iter(training_data(source).values())).subject)) == 4


@pytest.mark.parametrize("kind", ["int64", "uint64", "Int64", "str"])
def test_64_bit_ids_are_categories_under_any_header(kind):
    ids = pd.Series([2**62 + row % 3 for row in range(12)]).astype(kind)
    if kind == "Int64":
        ids[11] = None
    inputs = read(pd.DataFrame({"account": ids, "label": [0, 1] * 6}))[1]
    assert inputs[:3].tolist() == [category_code(str(2**62 + n)).tolist() for n in range(3)]


def test_one_long_number_makes_no_column_of_ids():
    table = pd.DataFrame({"count": [3, 5, 2**55, 8], "label": [0, 1] * 2})
    assert read(table)[1].flatten().tolist() == table["count"].tolist()


def test_a_category_that_is_not_exact_reads_as_stored_models_expect():
    shape = TableFormat([{"name": "dose", "kind": "category"}])
    table = pd.DataFrame({"dose": ["1,000", str(2**62 + 1), "01", "High."]})
    texts = "1", "4.611686018427388e+18", "1", "high"
    assert shape.tensor(shape.open(table)).tolist() == [category_code(t).tolist() for t in texts]
