import copy
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.ensemble import IsolationForest
from torch import nn
from toys import blobs, inputs_of, signal_network, small_model, stateful_model, strategy, trained

from tceem_avalanche import ExpertEnsemble, InDomainModel, TceemError, registry, threshold
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.formats.model_file import schema
from tceem_avalanche.formats.model_file.container import checksum
from tceem_avalanche.selectors.sklearn_detector import SklearnDetector
from tceem_avalanche.streams.standard import split_digits

STREAM = blobs(noise=2)
INPUTS = inputs_of(STREAM.test)
FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPERT = "mlp:hidden=8"
BUILT_IN = [
    name
    for name, found in registry.entries("selectors").items()
    if found[0].dist.name == "tceem-avalanche"
]
PARTS = [
    *({"selector": name} for name in BUILT_IN if name not in ("not-mine", "ranpac")),
    {"selector": "ranpac:size=100"},
    *(
        {"selector": f"energy:calibration={c}"}
        for c in ("temperature", "isotonic", "affine", "percentile")
    ),
    {"selector": "not-mine", "objective": "not-mine:buffer=10"},
    {"selector": "lof", "features": "tuned:epochs=1"},
    {"selector": "ncm", "features": "pca:rank=5"},
    {"selector": "ncm", "features": "lifted/pca:size=20"},
    {"selector": "msp", "features": "timm"},
    {"selector": "ridge", "features": "lifted:size=40"},
]
CONTINUE = """
import json, sys, torch
from toys import blobs, strategy
from tceem_avalanche import ExpertEnsemble

for path in sys.argv[1:]:
    learner = strategy(expert="mlp:hidden=8", ensemble=ExpertEnsemble.load(path))
    learner.train(blobs(noise=2).benchmark().train_stream[1])
    learner.model.save(path)
"""


def test_another_process_continues_every_selector_as_one_run_would(tmp_path):
    paths = [tmp_path / str(number) for number in range(len(PARTS))]
    for path, parts in zip(paths, PARTS, strict=True):
        trained(STREAM.first(1), expert=EXPERT, **parts).save(path)
    subprocess.run(
        [sys.executable, "-c", CONTINUE, *paths], check=True, cwd=FIXTURES.parent / "support"
    )
    for path, parts in zip(paths, PARTS, strict=True):
        found, expected = (
            ExpertEnsemble.load(path),
            trained(STREAM.first(2), expert=EXPERT, **parts),
        )
        torch.testing.assert_close(
            found(INPUTS), expected(INPUTS), msg=str(parts), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_opens_and_answers_as_it_did(version):
    ensemble = ExpertEnsemble.load(FIXTURES / f"format-{version}.safetensors")
    expected = json.loads((FIXTURES / f"format-{version}.json").read_text())
    prediction = ensemble.predict(torch.tensor(expected.pop("inputs")))
    assert (ensemble.task_names, ensemble.class_names) == (["0-1", "2-3"], ["even", "odd"])
    for name, values in expected.items():
        torch.testing.assert_close(
            getattr(prediction, name), torch.tensor(values), atol=1e-2, rtol=1e-2
        )


RELEASED = [
    (version, name.removesuffix(".json"))
    for version in (1, 2, 3)
    for name in zipfile.ZipFile(FIXTURES / f"models-{version}.zip").namelist()
    if name.endswith(".json")
]


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize(("version", "name"), RELEASED)
def test_released_models_answer_as_they_did_and_still_do_when_saved_again(version, name, tmp_path):
    with zipfile.ZipFile(FIXTURES / f"models-{version}.zip") as archive:
        path = archive.extract(f"{name}.safetensors", tmp_path)
        expected = json.loads(archive.read(f"{name}.json"))
    inputs, names = torch.tensor(expected.pop("inputs")), expected.pop("task_names")
    for _ in "old", "saved again":
        ensemble = ExpertEnsemble.load(path, expert=lambda outputs: nn.Linear(6, outputs))
        assert (ensemble.task_names, ensemble.class_names) == (names, ["x", "y", "z"])
        prediction = ensemble.predict(inputs)
        for field, values in expected.items():
            found, values = getattr(prediction, field), torch.tensor(values)
            # That backbone ran in bfloat16 when its answers were written.
            limit = 0.02 if (version, name) == (3, "backbone") else 2e-3
            torch.testing.assert_close(found, values, atol=limit, rtol=limit, equal_nan=True)
        ensemble.save(path)


DEFAULTS = "table odd-row top-up merged thresholds small-images adapters signals"


def released(name, folder):
    with zipfile.ZipFile(FIXTURES / "defaults-3.zip") as archive:
        path = archive.extract(f"{name}.safetensors", folder)
        expected = json.loads(archive.read(f"{name}.json"))
    table = expected.get("table")
    return path, pd.DataFrame(table) if table else torch.tensor(expected["inputs"]), expected


@pytest.mark.filterwarnings("ignore:The model's thresholds were set")
@pytest.mark.parametrize("name", DEFAULTS.split())
def test_released_default_models_are_as_accurate_as_they_were(name, tmp_path):
    path, inputs, expected = released(name, tmp_path)
    ensemble = ExpertEnsemble.load(path, expert=signal_network)
    assert [ensemble.task_names, ensemble.class_names] == [
        expected["task_names"],
        expected["classes"],
    ]
    truth = torch.tensor([expected["classes"].index(label) for label in expected["truth"]])
    found = ensemble.predict(inputs)
    before = (torch.tensor(expected["log_probs"]).argmax(1) == truth).float().mean()
    assert (found.labels == truth).float().mean() >= before - 0.02
    assert (found.familiarity - torch.tensor(expected["familiarity"])).abs().median() < 0.01
    ensemble.save(path)
    again = ExpertEnsemble.load(path, expert=signal_network).predict(inputs)
    assert torch.equal(again.log_probs, found.log_probs)


def test_saving_an_older_model_drops_the_mean_that_left_out_an_odd_row(tmp_path):
    path = released("odd-row", tmp_path)[0]
    with safe_open(path, "pt") as file:
        parts = json.loads(file.metadata()["ensemble"])["components"]
    means = {part["state"]["mean"]["tensor"] for part in parts if part["class"] == "Sketch"}
    ensemble = ExpertEnsemble.load(path)
    ensemble.save(path)
    assert len(means) == 2 and not means & load_file(path).keys()
    ensemble = ExpertEnsemble.load(released("top-up", tmp_path)[0])
    ensemble.merge(["a"])
    assert len(ensemble.tasks) == 2


def test_thresholds_for_an_older_rule_are_kept_but_never_applied(tmp_path):
    path, inputs, expected = released("thresholds", tmp_path)
    ExpertEnsemble.load(path).save(path)
    ensemble = ExpertEnsemble.load(path)
    assert ensemble.records.stale_thresholds.thresholds.keys() == {"a", "b"}
    with pytest.warns(TceemWarning, match="Set them again with tceem threshold"):
        found = ensemble.predict(inputs)
    assert torch.equal(found.labels, found.log_probs.argmax(1))
    threshold(ensemble, inputs.assign(label=expected["truth"]), false_alarm_rate=0.1)
    alarms = ensemble.predict(inputs).labels[pd.Series(expected["truth"]).eq("good").tolist()] == 0
    assert alarms.float().mean() == pytest.approx(0.1, abs=0.03)


def test_a_field_that_the_format_does_not_declare_is_neither_saved_nor_loaded(tmp_path):
    ensemble = trained(STREAM, expert=EXPERT)
    ensemble.tasks[0].in_domain.extra = 1
    with pytest.raises(TceemError, match="AutoSelector holds extra"):
        ensemble.save(tmp_path)
    path = rewritten(tmp_path / "old", ensemble=lambda text: text.replace('"floor"', '"score"'))
    with pytest.raises(TceemError, match="Subspace holds score"):
        ExpertEnsemble.load(path)


def test_the_schema_lists_every_built_in_part():
    for group, fields in schema.FIELDS.items():
        entries = registry.entries(group).items()
        assert {n for n, found in entries if found[0].dist.name == "tceem-avalanche"} == set(fields)


def test_equal_tensors_are_stored_once_but_stay_separate(tmp_path):
    class Twins(Hoarder):
        def fit(self, samples):
            super().fit(samples)
            self.first = self.same = torch.zeros(1000)
            self.second = torch.zeros(1000)

    trained(STREAM, expert=EXPERT, selector=Twins()).save(tmp_path / "model")
    assert sum(t.shape == (1000,) for t in load_file(tmp_path / "model").values()) == 1
    model = ExpertEnsemble.load(tmp_path / "model", plugins=[Twins]).tasks[0].in_domain
    model.first += 1
    assert (model.same.sum(), model.second.sum()) == (1000, 0)


def test_a_state_dict_restores_its_own_tasks_and_refuses_others():
    ensemble = trained(STREAM, fusion="hard")
    state, expected = copy.deepcopy(ensemble.state_dict()), ensemble(INPUTS)
    ensemble.experts[0][0].weight.zero_()
    ensemble.load_state_dict(state)
    assert torch.equal(ensemble(INPUTS), expected)
    for other in ExpertEnsemble(), trained(blobs(seed=1), fusion="hard"):
        with pytest.raises(TceemError, match=r"ensemble\.save\(path\)"):
            other.load_state_dict(state, strict=False)


def test_a_model_of_format_1_goes_on_learning(tmp_path):
    ensemble, stream = ExpertEnsemble.load(FIXTURES / "format-1.safetensors"), split_digits()
    inputs = stream.test["4-5"].inputs
    before = ensemble.predict(inputs).scores
    strategy(expert=EXPERT, ensemble=ensemble).train(stream.benchmark().train_stream[2])
    ensemble.save(tmp_path)
    after = ExpertEnsemble.load(tmp_path).predict(inputs)
    assert torch.equal(after.scores[:, :2], before) and (after.tasks == 2).float().mean() > 0.9


def test_an_own_expert_class_needs_its_factory(tmp_path):
    ensemble = trained(STREAM, expert=stateful_model, members=2)
    ensemble.save(tmp_path)
    assert torch.equal(
        ExpertEnsemble.load(tmp_path, expert=stateful_model)(INPUTS), ensemble(INPUTS)
    )
    with pytest.raises(TceemError, match="Pass its factory"):
        ExpertEnsemble.load(tmp_path)
    with pytest.raises(TceemError, match="do not fit"):
        ExpertEnsemble.load(tmp_path, expert=small_model)


class Hoarder(InDomainModel):
    def fit(self, samples):
        self.kept = {1: (samples.features.numpy().mean(0), [None, "x", 2.5])}

    def score(self, samples):
        return -(samples.features - torch.from_numpy(self.kept[1][0])).norm(dim=1)


def test_an_unregistered_plugin_must_be_passed(tmp_path):
    ensemble = trained(STREAM, expert=EXPERT, selector=Hoarder())
    ensemble.save(tmp_path)
    with pytest.raises(TceemError, match=r"plugins=\[Hoarder\]"):
        ExpertEnsemble.load(tmp_path)
    assert torch.equal(ExpertEnsemble.load(tmp_path, plugins=[Hoarder])(INPUTS), ensemble(INPUTS))


def test_state_that_cannot_be_saved_is_an_error_and_spares_the_old_file(tmp_path):
    ensemble = trained(STREAM, expert=EXPERT)
    ensemble.save(path := tmp_path / "model")
    before = path.read_bytes()
    ensemble.tasks[0].in_domain.helper = object()
    with pytest.raises(TceemError, match=r"AutoSelector\.helper holds a object"):
        ensemble.save(path)
    with pytest.raises(TceemError, match="IsolationForest cannot be saved"):
        trained(selector=SklearnDetector(IsolationForest(n_estimators=2))).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-20],
        lambda b: b[:-1] + bytes([b[-1] ^ 1]),
        lambda b: b.replace(b"even", b"evil"),
        lambda b: b"",
    ],
)
def test_damage_is_noticed(tmp_path, damage):
    (tmp_path / "model").write_bytes(damage((FIXTURES / "format-1.safetensors").read_bytes()))
    with pytest.raises(TceemError, match="damaged"):
        ExpertEnsemble.load(tmp_path / "model")


def rewritten(path, **changes):
    with safe_open(FIXTURES / "format-1.safetensors", "pt") as file:
        header = file.metadata()
    header |= {name: change(header[name]) for name, change in changes.items()}
    tensors = load_file(FIXTURES / "format-1.safetensors")
    save_file(tensors, path, header | {"sha256": checksum(header["ensemble"], tensors)})
    return path


def test_a_newer_format_says_so(tmp_path):
    with pytest.raises(TceemError, match="newer format version 99"):
        ExpertEnsemble.load(rewritten(tmp_path / "model", format_version=lambda _: "99"))


def test_a_module_named_in_the_file_is_not_imported(tmp_path):
    path = rewritten(tmp_path / "model", ensemble=lambda text: text.replace('"subspace"', '"this"'))
    with pytest.raises(TceemError, match="not installed"):
        ExpertEnsemble.load(path)
    assert "this" not in sys.modules


def test_two_writers_leave_a_whole_model(tmp_path):
    ensembles = [trained(STREAM.first(count), expert=EXPERT) for count in (1, 2)]

    def save_and_load(number):
        ensembles[number % 2].save(tmp_path / "model")
        return len(ExpertEnsemble.load(tmp_path / "model").tasks)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(24))) <= {1, 2}


def test_a_continued_ensemble_keeps_its_parts():
    with pytest.raises(TceemError, match="keeps its own selector"):
        strategy(ensemble=trained(), selector="lof")
