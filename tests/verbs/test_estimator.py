"""TceemClassifier, by scikit-learn's own checks and against `learn` and `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tceem_avalanche import ExpertEnsemble, TceemClassifier, TceemError, learn, predict

X, Y = load_wine(return_X_y=True)


@parametrize_with_checks([TceemClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_answers_as_learn_and_predict_do_with_labels_in_scikit_learns_order():
    labels = np.array(["10", "9", "a"])[Y]  # the model puts 9 before 10, and NumPy after it
    classifier, model = TceemClassifier(), ExpertEnsemble()
    for domain, rows in ("first", Y < 2), ("second", Y > 0):
        classifier.partial_fit(X[rows][::2], labels[rows][::2], ["unseen"], domain)
        learn(model, X[rows][::2], labels[rows][::2], domain=domain)
    assert classifier.classes_.tolist() == ["10", "9", "a", "unseen"]
    expected = predict(model, X, probabilities=True).assign(unseen=0)
    columns = ["p(10)", "p(9)", "p(a)", "unseen"]
    np.testing.assert_allclose(classifier.predict_proba(X), expected[columns], atol=1e-6)
    assert classifier.predict(X).tolist() == expected["label"].tolist()


def test_in_a_pipeline_and_in_cross_validation_with_a_domain_for_each_row():
    pipeline = make_pipeline(StandardScaler(), TceemClassifier())
    params = {"tceemclassifier__domain": np.arange(len(X)) % 2}
    assert cross_val_score(pipeline, X, Y, cv=2, params=params).mean() > 0.85
    assert pipeline.fit(X, Y, **params)[-1].model_.task_names == ["0", "1"]


def test_every_column_of_a_frame_is_an_input_whatever_its_name():
    random = np.random.default_rng(0)
    colours = random.choice(["red", "green"], 120)
    frame = pd.DataFrame({"id": range(120), "label": colours, "split": random.normal(size=120)})
    classifier = TceemClassifier().fit(frame[:80], colours[:80] == "red")
    assert classifier.predict(frame[80:]).tolist() == (colours[80:] == "red").tolist()
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(frame.rename(columns={"id": "number"}))


def test_a_failure_leaves_the_estimator_as_it_was():
    classifier = TceemClassifier()
    with pytest.raises(TceemError, match="a name for each of the 178 rows"):
        classifier.fit(X, Y, domain=["a", "b"])
    with pytest.raises(NotFittedError):
        classifier.predict(X)
    before = classifier.fit(X[::2], np.array(["a", "b", "c"])[Y[::2]]).predict_proba(X)
    with pytest.raises(TceemError, match="differ only in spelling"):
        classifier.partial_fit(X[1::2], np.array(["A", "b", "d"])[Y[1::2]], domain="later")
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert np.array_equal(classifier.predict_proba(X), before)
