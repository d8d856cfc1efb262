import csv
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from toys import trained, write_images

from tceem_avalanche import TceemError
from tceem_avalanche.cli.printing import echo, print_table
from tceem_avalanche.experts.architectures import MLP
from tceem_avalanche.streams.catalogue import stream_specs
from tceem_avalanche.streams.own import own_stream
from tceem_avalanche.verbs.prediction_rows import prediction_frame, write_predictions


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_images((root := tmp_path_factory.mktemp("data")) / "a", ["-1", "=bee"])
    return trained(stream_specs(str(root))[0].load(), expert=MLP(hidden=8))


def rows(file):
    return list(csv.DictReader(io.StringIO(file.read_text())))


def test_a_bad_image_gets_a_row_and_numbers_stay_numbers(model, tmp_path):
    write_images(tmp_path, ["-1", "=bee"], count=1, seed=1)
    Image.fromarray(np.full((16, 16), np.nan, np.float32)).save(tmp_path / "nan.tif")
    (tmp_path / "phone.HEIC").write_bytes(b"")
    out = tmp_path / "out.csv"
    assert write_predictions(model, [tmp_path], out, probabilities=True) == 2
    first, second, nan, phone = rows(out)
    assert (first["label"], second["label"]) == ("-1", "'=bee")
    assert float(first["p(-1)"]) + float(first["p(=bee)"]) == pytest.approx(1, abs=1e-5)
    assert float(second["p(=bee)"]) > 0.5
    assert nan["path"].endswith("nan.tif") and "NaN" in nan["error"] and nan["p(-1)"] == ""
    assert "convert it" in phone["error"]
    assert write_predictions(model, [tmp_path / "nan.tif"], out) == 1


def test_no_image_is_overwritten(model, tmp_path):
    image = write_images(tmp_path, count=1) / "cat/0.png"
    before = image.read_bytes()
    (tmp_path / "list.csv").write_text("path\ncat/0.png\n")
    (tmp_path / "link.csv").symlink_to(image)
    for given, out in (tmp_path, image), ("list.csv", "link.csv"), ("dog", image):
        with pytest.raises(TceemError, match=r"overwrite an input|--force"):
            write_predictions(model, [tmp_path / given], tmp_path / out)
    assert image.read_bytes() == before


def test_a_failed_write_keeps_the_earlier_file(model, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (out := write_images(tmp_path, count=1) / "out.csv").write_text("earlier")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_predictions(model, [tmp_path], out, force=True)
    assert out.read_text() == "earlier" and not list(tmp_path.glob(".*"))


def test_names_send_the_terminal_no_codes(capsys):
    name = "\x1b]0;title\x07caf\udce9\x9b"
    echo(f"one\n{name}")
    print_table(name, [name], [[name]])
    printed = capsys.readouterr().out
    assert printed.startswith("one\n") and printed.count(r"\x1b]0;title\x07caf\xe9\x9b") == 4


@pytest.fixture(scope="module")
def table_model():
    x = np.random.default_rng(0).normal(size=80)
    table = pd.DataFrame({"x": x + np.sign(x), "site": ["a", "b"] * 40, "label": (x > 0) * 2 - 1})
    return trained(own_stream(table), expert=MLP(hidden=8))


def test_a_table_gets_a_row_for_each_row(table_model, tmp_path):
    lines = [
        "Site;label;ID;X;split",
        "a;;007;-2,5;?",
        "new;z;=8;2,5;test",
        "b;;9;oops;",
        "a;;10;2;",
    ]
    (file := tmp_path / "t.csv").write_text("\n".join(lines))
    assert write_predictions(table_model, [file], tmp_path / "out.csv") == 1
    found = rows(tmp_path / "out.csv")
    assert [(row["row"], row["ID"]) for row in found] == [
        ("1", "007"),
        ("2", "'=8"),
        ("3", "9"),
        ("4", "10"),
    ]
    assert (found[0]["label"], found[3]["label"]) == ("-1", "1") and "'oops'" in found[2]["error"]


def test_python_gets_the_same_rows(table_model, model, tmp_path):
    table = pd.DataFrame({"x": [2.0, -2.0], "site": "a"}, index=["p", "q"])
    found = prediction_frame(table_model, table, probabilities=True)
    assert found["label"].to_dict() == {"p": 1, "q": -1}
    expected = table_model.predict(table).log_probs.exp()
    np.testing.assert_allclose(found[[f"p({name})" for name in table_model.class_names]], expected)
    write_images(tmp_path, ["-1", "=bee"], count=1, seed=1)
    assert prediction_frame(model, tmp_path)["label"].tolist() == ["-1", "=bee"]
    assert prediction_frame(model, np.zeros((3, 1, 16, 16)))["row"].tolist() == [1, 2, 3]
    for wrong, inputs, message in (
        (model, table, "nor another that lists images"),
        (table_model, tmp_path, "not image"),
    ):
        with pytest.raises(TceemError, match=message):
            prediction_frame(wrong, inputs)
