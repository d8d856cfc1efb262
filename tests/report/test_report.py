import csv
import json
import os
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from statistics import mean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import write_images

from tceem_avalanche import TceemError
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.report import accuracy_figures, error_figures, write_report
from tceem_avalanche.report.leaderboard import leaderboard, summary
from tceem_avalanche.report.statistics import half_interval, paired_p_value
from tceem_avalanche.report.tables import by_stream
from tceem_avalanche.results.accuracies import Accuracies
from tceem_avalanche.results.store import Store
from tceem_avalanche.streams.catalogue import StreamSpec
from tceem_avalanche.streams.own import own_stream

NAMES = ["<script>", "=1+1", "a_b&c", "$\\x$"]
STORED = Path(__file__).parents[1] / "fixtures/results-1"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_everywhere(tmp_path):
    for number, name in enumerate(NAMES):
        write_images(tmp_path / "@data" / name, domain=number)
    methods, out = ["tceem", "naive", "tceem:ncm", "replay"], tmp_path / "out"
    labels, training = (
        dict(zip(methods, NAMES, strict=True)),
        {"epochs": 1, "expert": "mlp:hidden=4"},
    )
    run_experiment(
        streams=tmp_path / "@data", methods=methods, labels=labels, training=training, out=out
    )
    html = Page((out / "report.html").read_text())
    assert "script" not in html.tags and set(NAMES) <= set(html.texts)
    assert len(html.links) == len(list(out.glob("figures/*.pdf"))) == 9
    assert all(link.startswith("data:") for link in html.links)
    with (out / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["stream"], rows[1]["method"]) == ("'@data", "'=1+1")
    latex = (out / "tables.tex").read_text()
    for escaped in r"\textless{}script\textgreater{}", r"a\_b\&c", r"\$\textbackslash{}x\$":
        assert escaped in latex
    assert r"\<script\>" in (out / "tables.md").read_text()
    assert "±" not in (out / "tables.md").read_text()


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=9))
def test_intervals_and_tests_agree_with_scipy(pairs):
    first, second = zip(*pairs, strict=True)
    if len(set(first)) > 1:
        low, high = stats.t.interval(0.95, len(first) - 1, scale=stats.sem(first))
        assert half_interval(first) == pytest.approx((high - low) / 2)
    found = paired_p_value(dict(enumerate(first)), dict(enumerate((*second, 50))))
    if len({a - b for a, b in pairs}) == 1:
        assert found is None
    else:
        assert found == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_format_1_results_open_whole(tmp_path, cli):
    shutil.copytree(STORED, out := tmp_path / "out")
    ((stream, runs),) = by_stream(Store(out).current()).items()
    ours, naive = ([run["accuracy"] for run in runs[name]] for name in ("tceem", "naive"))
    row = next(row for row in leaderboard(stream, runs).rows if row[0] == "tceem")
    assert row[1].startswith(f"{50 * sum(ours):.2f} ± ")
    assert row[2] == f"{stats.ttest_rel(ours, naive).pvalue:.2g}"
    assert cli("report", out).exit_code == 0
    assert re.search("(?s)synthetic data.*DET curves", (out / "report.html").read_text())


def test_format_2_results_open_whole(tmp_path, cli):
    shutil.unpack_archive(STORED.with_name("results-2.zip"), tmp_path)
    runs = Store(tmp_path).current()
    assert len(runs) == 8
    for run in runs:
        assert json.loads((tmp_path / f"runs/{run['key']}.json").read_text()).items() <= run.items()
    assert cli("report", tmp_path).exit_code == 0
    assert "split-digits" in (tmp_path / "report.html").read_text()


def test_newer_or_missing_results_are_explained(tmp_path):
    with pytest.raises(TceemError, match="no results"):
        write_report(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/x.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(TceemError, match="newer format"):
        write_report(tmp_path)


def test_format_1_results_gain_the_average_and_keep_their_own_figures():
    for run in Store(STORED).current():
        stored = json.loads((STORED / f"runs/{run['key']}.json").read_text())
        assert stored.items() <= run.items()
        (first, _), last = stored["matrix"]
        assert run["average_accuracy"] == pytest.approx((first + sum(last) / 2) / 2)


@pytest.mark.usefixtures("no_figures")
def test_chosen_columns_with_the_best_in_bold(tmp_path, cli):
    shutil.copytree(STORED, out := tmp_path / "out")
    cli("report", out, "--columns", "domains,accuracy", "--sd")
    ((_, runs),) = by_stream(Store(out).current()).items()
    ours = [100 * run["accuracy"] for run in runs["tceem"]]
    latex = (out / "tables.tex").read_text()
    assert r"Method & sensor-a & sensor-b & Accuracy \% \\" in latex
    assert rf"\textbf{{{mean(ours):.2f} $\pm$ {stdev(ours):.2f}}}" in latex
    labels = re.findall(r"\\label{(.*)}", latex)
    assert len(set(labels)) == latex.count(r"\begin{table}") == 3
    with pytest.raises(TceemError, match="Did you mean 'bwt'"):
        write_report(out, ["btw"])


def test_seeds_with_other_orders_and_test_sizes_are_drawn():
    first, second = by_stream(Store(STORED).current())["synthetic-pad:samples=20"]["tceem"]
    shorter = [part[::2] for part in second["risk_coverage"]]
    runs = {"x": [first, second | {"tasks": second["tasks"][::-1], "risk_coverage": shorter}]}
    assert len(error_figures.risk_coverage(runs).axes[0].lines) == 1
    shown = accuracy_figures.matrices(runs).axes[0].images[0].get_array()
    assert shown.tolist() == [[100 * value for value in row] for row in first["matrix"]]


def test_odd_names_are_escaped_and_left_out_samples_are_counted(tmp_path, cli, monkeypatch):
    data = tmp_path / os.fsdecode(b"caf\xe9\x1b[2J")
    write_images(data / "a\x07")
    stream = replace(own_stream(data), left_out={"copies": 9, "shared subjects": 5})
    monkeypatch.setattr(StreamSpec, "load", lambda _: stream)
    (config := tmp_path / "c.toml").write_text('labels = { naive = "x\\u001b[31m\\ny" }')
    out = tmp_path / "out"
    done = cli("bench", config, "--stream", data, "--methods", "naive", "--epochs", 1, "--out", out)
    names = "results.csv", "report.html", "tables.md", "tables.tex"
    texts = [done.output, *((out / name).read_text() for name in names)]
    assert not re.search("[\x00-\x09\x0b-\x1f]", "".join(texts))
    (row,) = csv.DictReader(texts[1].splitlines())
    assert (row["stream"], row["method"]) == (r"caf\xe9\x1b[2J", r"x\x1b[31m\ny")
    assert row["left_out"] == "14" and "Left out of testing: 9 (copies)" in texts[2]


@pytest.mark.usefixtures("no_figures")
def test_the_report_tells_budgets_apart_and_gives_closed_forms_none(tmp_path):
    common = {"streams": "split-digits:experiences=2", "out": tmp_path}
    run_experiment(methods="naive,ncm", training={"epochs": 1}, report=False, **common)
    run_experiment(methods="replay", training={"epochs": 2}, **common)
    html = (tmp_path / "report.html").read_text()
    assert "naive trained with epochs=1." in html and "replay trained with epochs=2." in html
    assert html.count("no gradient steps") == 1


def test_forgetting_is_the_fall_from_the_best_since_a_domain_was_learned():
    matrix = [[0.6, 0.99, 0.1], [0.9, 0.7, 0.2], [0.5, 0.8, 0.9]]
    run = {"matrix": matrix, "tasks": [*"abc"], "test_domains": [*"abc"], "test_sizes": [1] * 3}
    assert Accuracies.of(run).forgetting() == pytest.approx(((0.9 - 0.5) + (0.7 - 0.8)) / 2)
    for stored in Store(STORED).current():
        assert stored["forgetting"] == pytest.approx(-stored["bwt"])  # as it is for two domains


@pytest.mark.usefixtures("no_figures")
def test_the_reference_and_the_rows_can_be_chosen(tmp_path, cli):
    shutil.copytree(STORED, out := tmp_path / "out")
    cli("report", out, "--against", "tceem")
    assert "t-test against tceem." in (out / "tables.md").read_text()
    cli("report", out, "--methods", "naive")
    assert "tceem" not in (out / "tables.tex").read_text() + (out / "summary.tex").read_text()
    with pytest.raises(TceemError, match="Did you mean 'naive'"):
        write_report(out, against="niave")


def test_the_summary_has_a_column_for_each_stream_weighed_as_its_experiment_asks():
    runs = by_stream(Store(STORED).current())["synthetic-pad:samples=20"]
    weighed = [r | {"weigh": "samples", "weighted_accuracy": 0.25} for r in runs["naive"]]
    streams = {"one": runs, "two": {"naive": weighed}}
    table = summary(streams, "sd", ["naive", "tceem"])
    ours = [100 * run["accuracy"] for run in runs["tceem"]]
    assert table.header[2] == "two (synthetic data), by sample"
    assert table.rows[0][::2] == ["naive", "25.00 ± 0.00"]
    assert table.rows[1] == ["tceem", f"{mean(ours):.2f} ± {stdev(ours):.2f}", ""]
    assert leaderboard("two", streams["two"]).header[1] == "Accuracy by sample %"
