"""Mistakes that are reported before torch is imported."""

import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from tceem_avalanche.baselines import BASELINES
from tceem_avalanche.bench.methods import OURS
from tceem_avalanche.bench.names import METHODS

MISTAKES = {
    "learn new missing": "no file or folder missing",
    "learn new . --checkpoint weights": "no file or folder weights",
    "learn new . --selector subspcae:rank=3": "Did you mean 'subspace'",
    "learn new . --selector FE-lof:features=pixles": "Did you mean 'pixels'",
    "learn new . --expert tim/resnet18": "Did you mean 'timm'",
    "learn new . --skip-if-accuracy 98": "Invalid value",
    "learn new . --classes a,b": "Give --checkpoint",
    "learn new . --replace --skip-if-shift 0.1": "always trains",
    "predict missing .": "no model at missing",
    "predict model missing": "no file or folder missing",
    "predict model . --min-confidence 80": "Invalid value",
    "predict model . --out model": "would overwrite",
    "evaluate model missing": "no file or folder missing",
    "evaluate model . --json model": "would overwrite",
    "threshold model . --false-alarm-rate 2": "0.05 for 5%",
    "inspect .": "no model at ensemble.safetensors",
    "forget missing a": "no model",
    "merge missing a b": "no model",
    "combine model missing --out both": "no model at missing",
    "export model model": "would overwrite",
    "bench missing.toml": "Cannot read the config",
    "bench --seeds 0": "number of seeds",
    "bench --stream split-mnits:samples=9": "Did you mean 'split-mnist'",
    "bench --stream livdet-2017-table --methods tceem,repaly": "Did you mean 'replay'",
    "bench --methods tceem:lofy:members=2": "Did you mean 'lof'",
    "bench --expert mlpp": "Did you mean 'mlp'",
    "report missing": "no file or folder missing",
    "check-selector lofy": "Did you mean 'lof'",
}
EACH = """
import sys
from tceem_avalanche.cli import main
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as end:
        print("ENDED", bool(end.code), "torch" in sys.modules, file=sys.stderr)
"""


def test_each_gets_its_message_without_torch(tmp_path, monkeypatch):
    monkeypatch.delenv("TCEEM_DEBUG", raising=False)
    (tmp_path / "model").touch()
    command = [sys.executable, "-c", EACH, *MISTAKES]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    ends = re.findall(r"(?s)(.*?)ENDED (\w+ \w+)", said)
    for (mistake, message), (text, end) in zip(MISTAKES.items(), ends, strict=True):
        assert message in text and end == "True False", mistake
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_names_that_are_checked_early_are_those_of_all_methods():
    assert {*METHODS} == {*OURS, *BASELINES}


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").output == f"tceem {version('tceem-avalanche')}\n"


def test_a_command_that_loaded_triton_ends_in_silence():
    pytest.importorskip("triton")
    program = "from tceem_avalanche.cli import main; import triton; main()"
    ended = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
