"""Thresholds and evaluations with a normal class, and the pictures of the page."""

import base64
import io
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from toys import write_images

from tceem_avalanche import (
    ExpertEnsemble,
    TceemError,
    evaluate,
    export_onnx,
    learn,
    predict,
    threshold,
)

SMALL = {"expert": "mlp:hidden=8", "epochs": 4}
KINDS = "crack", "fine", "<i>$dent$"


def line(name, size, seed, classes=KINDS):
    """Each class moves a column of its own, and each line the last."""
    random = np.random.default_rng([seed, ord(name)])
    labels = random.integers(len(classes), size=size)
    rows = random.normal(size=(size, 5)) * (1 if name == "a" else 1.4) + 2 * np.eye(5)[labels]
    rows[:, -1] += 15 * (name == "b")
    frame = pd.DataFrame(rows, columns=list("vwxyz"))
    return frame.assign(label=np.array(classes)[labels], domain=name)


def lines(size, seed, **more):
    return pd.concat([line(name, size, seed, **more) for name in "ab"], ignore_index=True)


@pytest.fixture(scope="module")
def records():
    learn(model := ExpertEnsemble(), lines(300, 0), **SMALL)
    return model.records


@pytest.fixture
def model(records):
    return ExpertEnsemble.of(records)


def test_every_class_but_the_normal_one_is_an_alarm_also_an_unknown_one(model):
    test = line("a", 600, 1, (*KINDS, "rust"))
    found, rows = evaluate(model, test, normal="Fine"), predict(model, test, probabilities=True)
    own, is_alarm, passed = found.overall["detection"], test.label != "fine", rows.label == "fine"
    assert (found.normal, found.alarm) == ("fine", None)
    assert own["bpcer"] == pytest.approx(1 - passed[~is_alarm].mean())
    missed = passed[is_alarm].groupby(test.label).mean().to_dict()
    assert own["apcer_by_type"] == pytest.approx(missed)
    auroc = metrics.roc_auc_score(is_alarm, -rows["p(fine)"])
    assert own["auroc"] == pytest.approx(auroc, abs=1e-3)
    assert metrics.auc(*own["roc"].values()) == pytest.approx(auroc, abs=0.01)
    assert "Detecting anything but fine" in str(found) and "Taken for fine" in str(found)
    assert evaluate(model, test).overall["detection"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normal": "fien"}, "Did you mean 'fine'"),
        ({"alarm": "crack"}, "with --normal"),
        ({"alarm": "crack", "normal": "fine"}, "Leave out --alarm"),
    ],
)
def test_a_class_that_cannot_be_meant_is_refused(options, message, model):
    with pytest.raises(TceemError, match=message):
        evaluate(model, line("a", 30, 1), **options)


def test_a_threshold_for_several_kinds_of_defect_holds_when_saved_and_exported(
    model, cli, tmp_path
):
    model.save(file := tmp_path / "model")
    lines(3000, 1).to_csv(held_out := tmp_path / "held-out.csv", index=False)
    with pytest.raises(TceemError, match="with --normal"):
        threshold(file, held_out, false_alarm_rate=0.03)
    cli("threshold", file, held_out, "--false-alarm-rate", 0.03, "--normal", "fine")
    test = lines(6000, 2)
    for own in evaluate(file, test).domains.values():
        assert own["detection"]["bpcer"] == pytest.approx(0.03, abs=0.015)
    rows = predict(file, test, probabilities=True)
    alarms = rows[rows.label != "fine"]
    kinds = alarms[[f"p({kind})" for kind in KINDS if kind != "fine"]]
    assert list("p(" + alarms.label + ")") == list(kinds.idxmax(axis=1))
    np.testing.assert_allclose(alarms.confidence, kinds.max(axis=1), atol=1e-6)

    export_onnx(file, tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    (labels,) = session.run(["labels"], {"inputs": test[list("vwxyz")].to_numpy(np.float32)})
    assert (np.array(model.class_names)[labels] == rows.label).mean() > 0.999


def test_a_domain_without_a_threshold_picks_the_likeliest_class(model):
    test = line("b", 500, 2)
    before = predict(model, test)
    assert threshold(model, line("a", 600, 1), false_alarm_rate=0.05, normal="fine").unset == ["b"]
    is_unset = before.domain == "b"
    assert is_unset.mean() > 0.9
    pd.testing.assert_frame_equal(predict(model, test)[is_unset], before[is_unset])


def test_one_threshold_serves_domains_that_have_too_few_samples():
    two = {"classes": KINDS[:2]}
    learn(model := ExpertEnsemble(), lines(200, 0, **two), **SMALL)
    held_out = pd.concat([line("a", 600, 1, **two), line("b", 40, 1, **two)], ignore_index=True)
    with pytest.raises(TceemError, match=r"(?s)--pooled.*b has"):
        threshold(model, held_out, false_alarm_rate=0.05, normal="fine")
    result = threshold(model, held_out, false_alarm_rate=0.05, normal="fine", pooled=True)
    assert result.domains["a"].log_odds == result.domains["b"].log_odds
    assert str(result).startswith("All domains together: 5% false alarms")
    raised = predict(model, held_out).label[held_out.label == "fine"] != "fine"
    assert raised.mean() == pytest.approx(0.05, abs=1.5 / len(raised))
    assert sum(own.false_alarms for own in result.domains.values()) == raised.sum()


def pictures(page, kind):
    return list(map(base64.b64decode, re.findall(rf'data:image/{kind};base64,([^"]+)', page)))


def test_the_page_has_its_figures_and_names_stay_text(model, tmp_path):
    test = lines(200, 1)
    found = evaluate(model, test, normal="fine")
    found.write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    roc, confusion, reliability = (
        list(ElementTree.fromstring(svg).itertext()) for svg in pictures(page, r"svg\+xml")
    )
    assert {"a", "b"} <= set(roc) and "Stated confidence (%)" in reliability
    assert {*KINDS, str(found.overall["confusion"][0][0])} <= set(confusion)
    assert "<i>" not in page and "The most confident errors" in page
    rows = predict(model, test)
    surest = rows[rows.label != test.label].nlargest(24, "confidence")
    assert [one["confidence"] for one in found.mistakes] == pytest.approx(list(surest.confidence))
    assert [one["label"] for one in found.mistakes] == list(test.label[surest.index])


def test_the_most_confident_errors_are_shown_as_their_images(cli, tmp_path):
    learn(model := tmp_path / "model", write_images(tmp_path / "a"), **SMALL)
    test = write_images(tmp_path / "test", count=3, seed=1)
    misfiled = shutil.move(test / "dog/1.png", test / 'cat/"><b>.png')
    cli("evaluate", model, test, "--html", tmp_path / "page", "--json", tmp_path / "json")
    (mistake,) = json.loads((tmp_path / "json").read_text())["mistakes"]
    assert (mistake["input"], mistake["label"], mistake["answer"]) == (str(misfiled), "cat", "dog")
    (thumbnail,) = pictures(page := (tmp_path / "page").read_text(), "png")
    assert np.array_equal(Image.open(io.BytesIO(thumbnail)).convert("L"), Image.open(misfiled))
    assert "<b>" not in page
    with pytest.raises(TceemError, match="an input"):
        cli("evaluate", model, test, "--html", misfiled, "--force")
