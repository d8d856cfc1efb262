import gc
import os
import sys
from functools import cache
from importlib import invalidate_caches

# Before torch loads: a thread that spins while it waits would starve the other test process.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

import pytest
import torch
from hypothesis import settings
from typer.testing import CliRunner

from tceem_avalanche import registry
from tceem_avalanche.cli import app

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Else the garbage collector walks all of torch's and Avalanche's objects again and again.
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _own_feature_cache(tmp_path_factory):
    os.environ["TCEEM_CACHE_DIR"] = str(tmp_path_factory.mktemp("features"))


@pytest.fixture(autouse=True, scope="session")
def _operators_listed_once():
    """torch's exporter would list all operators anew some thirty times for each export."""
    from torch._export import utils

    if lister := getattr(utils, "_materialize_cpp_cia_ops", None):
        utils._materialize_cpp_cia_ops = cache(lister)


@pytest.fixture
def feature_cache(tmp_path, monkeypatch):
    """An empty folder for the features that bench keeps."""
    monkeypatch.setenv("TCEEM_CACHE_DIR", str(tmp_path / "features"))
    return tmp_path / "features"


@pytest.fixture
def brief_merges(monkeypatch):
    """For tests that do not ask how well a merged expert answers."""
    monkeypatch.setattr("tceem_avalanche.editing.merging._STEPS", 20)


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of a report's text."""
    monkeypatch.setattr("tceem_avalanche.report.page._SECTIONS", {})


@pytest.fixture
def cli():
    """Runs a command in this process and returns its result; errors are raised."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package with the given source and selectors visible, as pip would."""
    modules = []

    def make(name, source, version="1.0", **selectors):
        info = tmp_path / "site" / f"{name}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        lines = [f"{entry} = {name}:{cls}" for entry, cls in selectors.items()]
        (info / "entry_points.txt").write_text("\n".join(["[tceem_avalanche.selectors]", *lines]))
        (info.parent / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        modules.append(name)
        invalidate_caches()
        registry.entries.cache_clear()
        return info

    yield make
    registry.entries.cache_clear()
    for name in modules:
        sys.modules.pop(name, None)
