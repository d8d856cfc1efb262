"""The one rule for outputs, in every command that has one."""

import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tceem_avalanche import ExpertEnsemble, TceemError, combine, evaluate, export_onnx, learn
from tceem_avalanche.files import (
    EVALUATION_JSON,
    EVALUATION_PAGE,
    ONNX_EXPORT,
    PREDICTIONS,
    require_writable,
)
from tceem_avalanche.formats.onnx import export

COMMANDS = {
    "predictions": ["predict", "a.model", "rows.csv", "--out"],
    "json": ["evaluate", "a.model", "rows.csv", "--json"],
    "page": ["evaluate", "a.model", "rows.csv", "--html"],
    "model": ["combine", "a.model", "b.model", "--out"],
    "export": ["export", "a.model"],
}
KINDS = {
    "predictions": PREDICTIONS,
    "json": EVALUATION_JSON,
    "page": EVALUATION_PAGE,
    "export": ONNX_EXPORT,
}
OWN_FILES = {
    "notes.csv": "row,label\n1,good\n",
    "notes.json": '{"overall": "fine"}',
    "notes.html": "<!doctype html><title>Evaluation</title><body><p>By hand",
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Two models, their data, and some files of the user's own."""
    folder, random = tmp_path_factory.mktemp("outputs"), np.random.default_rng(0)
    for name in "a.model", "b.model", "rows.csv":
        table = pd.DataFrame(random.normal(size=(30, 3)), columns=list("xyz"))
        table["label"] = np.where(table.x > 0, "good", "defect")
        if name == "rows.csv":
            table.to_csv(folder / name, index=False)
        else:
            learn(folder / name, table, domain=name, selector="ncm", expert="mlp:hidden=4")
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def folder(written, tmp_path, monkeypatch):
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize("kind", COMMANDS)
def test_an_output_replaces_only_its_own_kind_unless_forced(kind, folder, cli):
    shutil.copy("b.model", "other.model")
    os.link("a.model", "link")
    before = contents(folder)
    for name in "other.model", *OWN_FILES:
        with pytest.raises(TceemError, match="--force"):
            cli(*COMMANDS[kind], name)
    for name in "a.model", "link", *{"rows.csv", "b.model"}.intersection(COMMANDS[kind]):
        with pytest.raises(TceemError, match="would overwrite an input"):
            cli(*COMMANDS[kind], name, "--force")
    assert contents(folder) == before

    assert cli(*COMMANDS[kind], "other.model", "--force").exit_code == 0
    assert contents(folder)["other.model"] != before["other.model"]
    for other, mark in (KINDS | {"model": None}).items():
        if other == kind != "model":
            require_writable(Path("other.model"), mark)
        else:
            with pytest.raises(TceemError, match="--force"):
                require_writable(Path("other.model"), mark)


def test_the_python_twins_follow_the_rule(folder):
    found, before = evaluate("a.model", "rows.csv"), contents(folder)
    writers = [
        found.write_json,
        found.write_html,
        lambda path, **force: combine("a.model", "b.model", out=path, **force),
        lambda path, **force: export_onnx("a.model", path, **force),
    ]
    for write in writers:
        with pytest.raises(TceemError, match="force=True"):
            write("notes.csv")
        with pytest.raises(TceemError, match="an input"):
            write("a.model", force=True)
    with pytest.raises(TceemError, match="an input"):
        found.write_json("rows.csv", force=True)
    assert contents(folder) == before
    combine("a.model", "b.model", out="notes.csv", force=True)
    assert ExpertEnsemble.load("notes.csv").task_names == ["a.model", "b.model"]


def test_an_empty_file_and_a_pipe_have_nothing_to_lose(folder, cli):
    Path("empty").touch()
    os.mkfifo("pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    for name in "empty", "pipe":
        cli(*COMMANDS["json"], name)
    reader.join(10)
    assert read == [Path("empty").read_text()] and Path("pipe").is_fifo()
    with pytest.raises(TceemError, match="is a folder"):
        cli(*COMMANDS["predictions"], ".")


def test_an_export_holds_no_trace_of_the_machine_and_spares_a_file_beside_it(folder, monkeypatch):
    monkeypatch.setattr(export, "_ONE_FILE_BYTES", 0)
    Path("m.onnx.data").write_text("mine")
    with pytest.raises(TceemError, match=r"m\.onnx\.data exists"):
        export_onnx("a.model", "m.onnx")
    export_onnx("a.model", "m.onnx", force=True)
    export_onnx("a.model", "m.onnx")
    assert not re.search(rb"\.py\b|site-packages|stack_trace", Path("m.onnx").read_bytes())
    assert os.fsencode(folder) not in Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict a.model rows.csv --force", "Give --out"),
        ("evaluate a.model rows.csv --force", "Give --json or --html"),
        ("evaluate a.model rows.csv --json new --html new", "the same file"),
        ("export a.model one --out two", "Give one of them"),
        ("threshold a.model rows.csv --remove", "nothing else"),
        ("threshold a.model --remove --domain a.model", "nothing else"),
        ("threshold a.model rows.csv --false-alarm-rate 0.4 --domain a.modle", "Did you mean"),
        ("learn a.model rows.csv --size 8", "Leave out"),
        ("learn a.model rows.csv --pad", "does not detect attacks"),
        ("learn new rows.csv --expert none --epochs 3", "Leave out --epochs"),
        ("learn new rows.csv --checkpoint b.model --epochs 3", "Leave out --epochs"),
        ("learn new rows.csv --selector msp --expert none --backbone test_vit", "would use"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(words, message, folder, cli):
    before = contents(folder)
    with pytest.raises(TceemError, match=message):
        cli(*words.split())
    assert {n: c for n, c in contents(folder).items() if not n.endswith(".lock")} == {
        n: c for n, c in before.items() if not n.endswith(".lock")
    }
