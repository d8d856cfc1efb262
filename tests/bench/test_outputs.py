"""A results folder that holds files of the user's own."""

import pandas as pd
import pytest

from tceem_avalanche import TceemError
from tceem_avalanche.report import accuracy_figures, page

BENCH = "bench", "--stream", "split-digits", "--experiences", 1, "--methods", "ncm"


def test_bench_and_report_replace_their_own_files_and_others_only_if_forced(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "_SECTIONS", {"Accuracy": [accuracy_figures.along_stream]})
    for name in "results.csv", "pad.csv", "report.html", "tables.md", "tables.tex":
        (mine := tmp_path / name).write_text("### Mine\n")
        with pytest.raises(TceemError, match=rf"{name} exists.*--force"):
            cli(*BENCH, "--out", tmp_path)
        assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "### Mine\n"
        mine.unlink()
    for _ in range(2):
        assert cli(*BENCH, "--out", tmp_path).exit_code == 0
    for mine in tmp_path / "tables.tex", next(tmp_path.glob("figures/*.pdf")):
        mine.write_text("mine")
        with pytest.raises(TceemError, match="--force"):
            cli("report", tmp_path)
        assert mine.read_text() == "mine"
        mine.unlink()
    mine.write_text("mine")
    cli("report", tmp_path, "--force")
    assert mine.read_bytes().startswith(b"%PDF")


def test_a_stream_is_never_replaced_by_its_results(cli, tmp_path):
    table = pd.DataFrame(
        {"x": [n**0.5 for n in range(40)], "y": [0.5, 1.5] * 20, "label": ["a", "b"] * 20}
    )
    table.to_csv(file := tmp_path / "results.csv", index=False)
    with pytest.raises(TceemError, match="would overwrite an input"):
        cli("bench", "--stream", file, "--methods", "ncm", "--out", tmp_path, "--force")


@pytest.mark.parametrize(
    "words", ["--expert mlp --size 64", "--data-dir .", "--cluster unused --jobs 2"]
)
def test_an_option_that_cannot_apply_is_refused(words, cli, tmp_path):
    with pytest.raises(TceemError, match=f"Leave out {words.split()[-2]}"):
        cli("bench", "--methods", "tceem,naive", "--out", tmp_path, *words.split())
