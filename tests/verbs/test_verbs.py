"""learn, evaluate, threshold and combine, on tables, arrays and folders."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.datasets import load_wine
from toys import blobs, foreign_benchmark, strategy, trained, write_images

from tceem_avalanche import (
    ExpertEnsemble,
    TceemError,
    combine,
    evaluate,
    export_onnx,
    learn,
    threshold,
)
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.formats.onnx import export
from tceem_avalanche.verbs.thresholds import remove_thresholds

SMALL = {"expert": "mlp:hidden=8", "epochs": 4}
COLUMNS = list("uvwxyz")


def site(name, size, seed=0, classes=("good", "defect"), noise=1.0, share=0.5):
    """Each class moves one column, and each site the last."""
    random = np.random.default_rng([seed, ord(name[0])])
    labels = np.where(random.random(size) < share, classes[0], random.choice(classes[1:], size))
    rows = noise * random.normal(size=(size, len(COLUMNS)))
    rows[np.arange(size), [sum(label.lower().encode()) % 5 for label in labels]] += 2
    rows[:, -1] += 12 * (ord(name[0]) - ord("a"))
    return pd.DataFrame(rows, columns=COLUMNS).assign(label=labels, domain=name)


def learned(*parts, **options):
    learn(model := ExpertEnsemble(), pd.concat(parts), **SMALL | options)
    return model


def probabilities(model, frame):
    return pd.DataFrame(model.predict(frame).log_probs.exp(), columns=model.class_names)


def test_learn_says_its_held_out_accuracy_and_which_classes_are_new_or_missing():
    model = ExpertEnsemble()
    said = learn(model, site("a", 2000), **SMALL)
    stated = float(said.partition("accuracy: ")[2].partition("%")[0]) / 100
    assert stated == pytest.approx(evaluate(model, site("a", 4000, seed=1)).accuracy, abs=0.04)
    said = learn(model, site("b", 40, classes=("Good", "cracked")), **SMALL)
    assert "New classes: cracked." in said and "Missing from this data: defect." in said


def test_three_parts_come_close_to_learning_all_at_once():
    whole, test = (
        site("a", 600, classes=("good", "defect", "dent")),
        site("a", 3000, 1, ("good", "defect", "dent")),
    )
    first = whole.label.ne("dent") & (whole.index < 300)
    model = learned(whole[first])
    for part in whole[~first][::2], whole[~first][1::2]:
        assert "Topped up a" in learn(model, part, **SMALL)
    assert model.task_names == ["a"] and model.predict(test).membership.shape[1] == 1
    assert evaluate(model, test).accuracy > evaluate(learned(whole), test).accuracy - 0.01
    assert "nothing was added" in learn(model, part[::-1], **SMALL) and len(model.tasks) == 3


def test_a_folder_tops_a_domain_up_only_if_told_to(tmp_path, cli):
    words = "--expert", "mlp:hidden=8"
    cli("learn", model := tmp_path / "model", write_images(tmp_path / "a"), *words)
    more = write_images(tmp_path / "later/a", ["emu"], seed=1)
    with pytest.raises(TceemError, match="Top it up with --domain a"):
        cli("learn", model, more, *words)
    assert "Topped up a with 10 images" in cli("learn", model, more, "--domain", "A", *words).stdout
    test = write_images(tmp_path / "test", ["cat", "dog", "emu"], 3, seed=2)
    assert evaluate(model, test).accuracy == 1


def test_combining_equals_learning_in_turn_and_changes_no_input(tmp_path, cli):
    parts = site("a", 80), site("b", 60, classes=("zinc", "defect", "bent")), site("a", 50, 1)
    for number, part in enumerate(parts):
        for name in f"part-{number}", "in-turn":
            learn(tmp_path / name, part, **SMALL)
    files = sorted(tmp_path.glob("part-*"))
    before = [file.read_bytes() for file in files]
    cli("combine", *files, "--out", tmp_path / "joined")
    found, expected = (ExpertEnsemble.load(tmp_path / name) for name in ("joined", "in-turn"))
    assert found.task_names == ["a", "b"] and [file.read_bytes() for file in files] == before
    test = pd.concat([site("a", 50, 2), site("b", 50, 2)])
    pd.testing.assert_frame_equal(
        probabilities(found, test), probabilities(expected, test), atol=1e-4
    )
    with pytest.raises(TceemError, match="would overwrite"):
        combine(*files, out=files[0])


def test_records_of_a_common_ancestor_count_once_and_class_orders_may_differ():
    first, second = learned(site("a", 80), site("b", 60)), learned(site("a", 80), site("c", 60))
    assert [task.name for task in combine(first, second).tasks] == ["a", "b", "c"]
    swapped, test = learned(site("c", 200)), site("c", 300, 1)
    swapped.class_names = swapped.class_names[::-1]
    labels = probabilities(combine(first, swapped), test).idxmax(axis=1)
    assert (labels == probabilities(swapped, test).idxmax(axis=1)).mean() > 0.8


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: learned(site("b", 30), selector="ncm"), "differ in their selector"),
        (lambda: learned(site("b", 30), selector="features=lifted"), "differ in their backbone"),
        (lambda: learned(site("b", 30).rename(columns={"u": "t"})), "differ in the columns"),
        (lambda: learned(site("b", 30), selector="ridge"), "holds all its tasks in one"),
    ],
)
def test_models_that_do_not_fit_together_are_refused(other, message):
    with pytest.raises(TceemError, match=message):
        combine(learned(site("a", 30)), other())


def test_evaluate_agrees_with_scikit_learn(tmp_path, cli):
    (model := learned(site("a", 200), site("b", 200))).save(tmp_path / "model")
    test = pd.concat([site("a", 300, 1, share=0.8), site("<b>", 100, 1)])
    test.to_csv(tmp_path / "test.csv", index=False)
    files = "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"
    said = cli(
        "evaluate", tmp_path / "model", tmp_path / "test.csv", "--min-confidence", 0.9, *files
    )
    found, shares = (
        json.loads((tmp_path / "out.json").read_text()),
        probabilities(model, test[:300]),
    )
    truth, labels, own = test.label[:300], shares.idxmax(axis=1), found["domains"]["a"]
    expected = {
        "accuracy": metrics.accuracy_score(truth, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
        "rejected": (shares.max(axis=1) < 0.9).mean(),
    }
    assert {name: own[name] for name in expected} == pytest.approx(expected)
    assert own["confusion"] == metrics.confusion_matrix(truth, labels).tolist()
    assert found["alarm"] == "defect"
    assert own["detection"]["auroc"] == pytest.approx(
        metrics.roc_auc_score(truth == "defect", shares.defect), abs=1e-3
    )
    assert own["detection"]["bpcer"] == pytest.approx((labels[truth == "good"] == "defect").mean())
    assert own["unfamiliar"] < 0.08 and found["domains"]["<b>"]["unfamiliar"] > 0.9
    assert "<b> has far more" in said.stdout and "a has far more" not in said.stdout
    assert "<b>" not in (page := (tmp_path / "out.html").read_text()) and "&lt;b&gt;" in page


def test_evaluate_counts_unknown_classes_as_errors_and_marks_training_data():
    model = learned(site("a", 100))
    found = evaluate(model, site("a", 50, 1, classes=("good", "dent")))
    assert found.unknown_classes == ["dent"] and found.overall["classes"]["dent"]["accuracy"] == 0
    assert not found.trained_on and "a (training data)" in str(evaluate(model, site("a", 100)))


def test_a_threshold_is_refused_on_data_that_was_partly_learned():
    model, new = learned(old := site("a", 600)), site("a", 600, 1)
    for data in old[1:], pd.concat([old[:400], new[:200]]):
        with pytest.raises(TceemError, match="was trained on"):
            threshold(model, data, false_alarm_rate=0.05)
    threshold(model, new, false_alarm_rate=0.05)
    remove_thresholds(model)
    assert model.records.operating_point is None


def test_tiny_records_of_one_name_are_all_kept_by_combine():
    options = {"expert": "none", "epochs": None}
    parts = (learned(site("a", 1, classes=(name, name)), **options) for name in ("p", "q"))
    assert len(combine(*parts).tasks) == 2


def test_a_saved_model_with_an_own_expert_goes_on_learning(tmp_path):
    def expert(classes):
        return torch.nn.Linear(len(COLUMNS), classes)

    said = [learn(tmp_path / "model", site(name, 30), expert=expert, epochs=1) for name in "ab"]
    assert said[1].endswith("a, b.")


def test_class_numbers_keep_their_meaning_between_the_verbs_and_a_strategy():
    stream = blobs(class_il=True)
    model, last = trained(stream, expert="mlp:hidden=8"), stream.test["c"]
    model.forget("a")
    learn(model, last.inputs + 9, ["-1"] * 60, domain="more", **SMALL)
    assert torch.equal(model.predict(last.inputs).labels, last.labels)
    assert evaluate(model, last.inputs.double(), last.labels).accuracy == 1
    learn(named := ExpertEnsemble(), last.inputs, last.labels, **SMALL)
    with pytest.raises(TceemError, match=r"by the names \['4', '5'\]"):
        strategy(ensemble=named).train(foreign_benchmark(stream).train_stream)


@pytest.fixture(scope="module")
def two_sites():
    def sites(size, seed):
        return pd.concat([site("a", size, seed, noise=0.8), site("b", size, seed, noise=1.6)])

    return learned(sites(300, 0)).records, sites(4000, 1), sites(8000, 2)


def test_each_domain_gets_the_false_alarm_rate_also_when_saved_and_exported(
    two_sites, tmp_path, monkeypatch
):
    records, held_out, test = two_sites
    ExpertEnsemble.of(records).save(path := tmp_path / "model")
    threshold(path, held_out, false_alarm_rate=0.02)
    for own in evaluate(path, test).domains.values():
        assert own["detection"]["bpcer"] == pytest.approx(0.02, abs=0.01)
    monkeypatch.setattr(export, "_ONE_FILE_BYTES", 0)
    export_onnx(model := ExpertEnsemble.load(path), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").exists()
    rows = test[COLUMNS][::20].mask(np.random.default_rng(0).random((800, 6)) < 0.05)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    labels, familiarity = session.run(
        ["labels", "familiarity"], {"inputs": rows.to_numpy(np.float32)}
    )
    expected = model.predict(rows)
    assert (labels == expected.labels.numpy()).mean() > 0.995
    np.testing.assert_allclose(familiarity, expected.familiarity, atol=2e-3)


def test_thresholds_need_enough_held_out_data_and_go_when_the_model_changes(two_sites):
    model, held_out = ExpertEnsemble.of(two_sites[0]), two_sites[1]
    with pytest.raises(
        TceemError, match=r"(?s)needs 3,000 held-out samples of the class good.*a has"
    ):
        threshold(model, held_out, false_alarm_rate=0.001)
    with pytest.raises(TceemError, match="validation"):
        threshold(model, held_out.assign(split=["train", "test"] * 4000), false_alarm_rate=0.1)
    threshold(model, held_out, false_alarm_rate=0.1)
    with pytest.warns(TceemWarning, match="Set them again"):
        model.forget("b")
    found = model.predict(held_out)
    assert torch.equal(found.labels, found.log_probs.argmax(1))


def test_missing_cells_cost_little_and_units_nothing():
    wine = load_wine(as_frame=True).frame.rename(columns={"target": "label"})
    holes = np.random.default_rng(0).random(wine.shape) < 0.1 * (wine.columns != "label")
    wine, answers = wine.mask(holes), []
    for frame in wine, wine.assign(proline=wine.proline / 1e5, hue=1e3 * wine.hue + 32):
        model = learned(frame[::2])
        assert evaluate(model, frame[1::2]).accuracy > 0.92
        answers.append(model.predict(frame[1::2]))
    for name in "confidence", "familiarity":
        torch.testing.assert_close(*(getattr(one, name) for one in answers), atol=0.01, rtol=0)


def test_arrays_of_any_shape_are_learned_with_an_own_expert():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(200) % 2
    tokens = torch.randint(10, (200, 12), generator=generator) + 5 * labels[:, None]

    def expert(classes):
        return torch.nn.Sequential(torch.nn.EmbeddingBag(15, 32), torch.nn.Linear(32, classes))

    learn(model := ExpertEnsemble(), tokens[:150].numpy(), labels[:150], expert=expert, epochs=150)
    assert evaluate(model, tokens[150:], labels[150:]).accuracy > 0.9


def test_a_failure_in_a_later_domain_leaves_the_ensemble_as_it_was():
    model = learned(site("a", 30))
    records = model.records
    with pytest.raises(TceemError, match="Cannot keep to 2"):
        learn(model, pd.concat([site("b", 30), site("c", 30)]), expert="none", max_experts=2)
    assert model.records is records
    with pytest.raises(TceemError, match="epochs=0"):
        learn(model, site("b", 30), epochs=0)


def noise_table(rows):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.normal(size=(rows, 6)), columns=COLUMNS).assign(
        label=np.resize(["a", "b"], rows)
    )


def test_data_that_has_only_grown_gives_no_flattering_accuracy():
    table = noise_table(330)
    learn(model := ExpertEnsemble(), table[:300], domain="old", **SMALL)
    with pytest.raises(TceemError, match="only the new ones"):
        learn(model, table, domain="old", **SMALL)
    again, alone = (
        learn(one, table, domain="other", **SMALL).learned["other"].accuracy
        for one in (model, ExpertEnsemble())
    )
    assert again == alone < 0.7  # the labels are noise, which the first domain has learned


def test_a_class_that_an_adopted_expert_brings_by_number_gets_a_name():
    table = noise_table(40)
    learn(model := ExpertEnsemble(), table[:20], domain="first", **SMALL)
    model.adopt("own", torch.nn.Linear(6, 3), torch.randn(30, 6), torch.arange(30) % 3)
    assert evaluate(model, table).classes == ["a", "b", "class 2"]
    learn(model, table[20:].replace({"b": "c"}), domain="last", **SMALL)
    assert model.class_names == ["a", "b", "class 2", "c"]
    with pytest.raises(TceemError, match="two classes"):
        evaluate(model, table, alarm="a")


@pytest.mark.usefixtures("brief_merges")
def test_a_domain_inside_two_merged_ones_is_not_combined():
    table, models = noise_table(60), []
    for other, start in ("b", 20), ("c", 40):
        learn(model := ExpertEnsemble(), table[:20], domain="a", **SMALL)
        learn(model, table[start : start + 20], domain=other, **SMALL)
        model.merge(["a", other])
        models.append(model)
    with pytest.raises(TceemError, match="'a' is in one model"):
        combine(*models)
