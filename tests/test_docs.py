import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tceem_avalanche import registry
from tceem_avalanche.bench import Experiment
from tceem_avalanche.bench.methods import parse_method
from tceem_avalanche.evaluation.quiet import without_deprecations

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "docs/example-selector"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_deprecations():
        exec("\n".join(blocks(page, "python")), {"__name__": "example"})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_configs_are_valid(tmp_path):
    (tmp_path / "shown.toml").write_text(blocks(ROOT / "docs/benchmarking.md", "toml")[0])
    for file in tmp_path / "shown.toml", *ROOT.glob("benchmarks/*.toml"):
        experiment = Experiment.read(file)
        for text in experiment.methods:
            point = {key: values[0] for key, values in experiment.grid.get(text, {}).items()}
            own = {"own": experiment.strategies, "selectors": experiment.selectors}
            assert parse_method(text, experiment.training, chosen=point, **own).name


def test_the_tutorials_package_installs_and_reaches_a_leaderboard(
    tmp_path, cli, monkeypatch, request
):
    tutorial = (ROOT / "docs/plugins.md").read_text()
    assert all(
        (EXAMPLE / n).read_text() in tutorial for n in ("pyproject.toml", "tceem_diagonal.py")
    )
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), str(tmp_path / "site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True
    )
    monkeypatch.syspath_prepend(site)
    registry.entries.cache_clear()
    request.addfinalizer(registry.entries.cache_clear)
    assert re.search(r"diagonal +tceem-diagonal 0\.1\.0 +floor", cli("list").stdout)
    assert cli("check-selector", "diagonal").exit_code == 0
    options = "--epochs", 5, "--no-report", "--out", tmp_path
    done = cli("bench", "--methods", "tceem:diagonal:floor=0.02", *options)
    assert "tceem:diagonal:floor=0.02" in done.stdout
    assert pd.read_csv(tmp_path / "results.csv")["routing_error"].item() < 0.4
