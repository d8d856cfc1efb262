"""The model as a scikit-learn estimator."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from torch import nn

from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.tables.cells import number_text
from tceem_avalanche.verbs.answers import class_number
from tceem_avalanche.verbs.learning import learn

_DEFAULT_DOMAIN = "data"


class TceemClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that learns a table one domain at a time.

    Every column of X is an input, whatever its name. A number may be NaN, and a DataFrame may have
    columns of text, which are read as categories.

    Parameters
    ----------
    selector, expert, epochs, max_experts, device : as for `learn`. None is its default.
    random_state : an integer is `learn`'s seed. With None or a `RandomState`, a seed is drawn.

    Attributes
    ----------
    model_ : the `ExpertEnsemble`, which can be saved or exported. It calls the columns 0, 1, 2...
    classes_ : the labels in sorted order, which is that of the columns of `predict_proba`.
    n_features_in_, feature_names_in_ : as in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> classifier = TceemClassifier().fit(X[0::3], y[0::3], domain="first")
    >>> classifier.partial_fit(X[1::3], y[1::3], domain="second").score(X[2::3], y[2::3]) > 0.9
    True
    """

    model_: ExpertEnsemble
    classes_: np.ndarray
    #: For each class of the model, its place among `classes_`.
    _columns: np.ndarray

    def __init__(
        self,
        *,
        selector: str | None = None,
        expert: str | Callable[[int], nn.Module] | None = None,
        epochs: int | None = None,
        max_experts: int | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.selector = selector
        self.expert = expert
        self.epochs = epochs
        self.max_experts = max_experts
        self.device = device
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, domain: str | ArrayLike | None = None) -> Self:
        """Learn a new model from the rows `X` and their labels `y`.

        `domain` is the name of the rows' domain, or a name for each row.
        """
        return self._learn(X, y, None, domain, is_new=True)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        domain: str | ArrayLike | None = None,
    ) -> Self:
        """Add the rows `X` with their labels `y` to the model, which is made if there is none.

        Parameters
        ----------
        classes : labels that get a column in `predict_proba` before any row has them. They need
            not be announced: any call may bring new ones.
        domain : as for `fit`. A name that the model has tops that domain up.
        """
        return self._learn(X, y, classes, domain, is_new=not hasattr(self, "model_"))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_` for each row of `X`, (n, classes)."""
        check_is_fitted(self)
        learned = self.model_.predict(self._rows(X, is_new=False)).log_probs.exp().cpu().numpy()
        probabilities = np.zeros((len(learned), len(self.classes_)), learned.dtype)
        probabilities[:, self._columns] = learned
        return probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label for each row of `X`, (n,)."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None,
        domain: str | ArrayLike | None,
        is_new: bool,
    ) -> Self:
        """All or nothing: after a failure, the estimator is as it was."""
        before = dict(vars(self))
        try:
            rows, labels = self._rows(X, is_new), column_or_1d(y, warn=True)
            assert_all_finite(labels, input_name="y")
            check_classification_targets(labels)
            check_consistent_length(rows, labels)
            seen = unique_labels(labels, *[] if is_new else [self.classes_[self._columns]])
            announced = [] if classes is None else [np.asarray(classes)]
            self.classes_ = unique_labels(labels, *announced, *[] if is_new else [self.classes_])
            self.model_ = ExpertEnsemble() if is_new else ExpertEnsemble.of(self.model_.records)
            self._add_domains(rows, labels, _domains(domain, len(labels)))
            self._columns = np.searchsorted(self.classes_, _in_order_of(self.model_, seen))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _add_domains(
        self, rows: np.ndarray | pd.DataFrame, labels: np.ndarray, domains: np.ndarray
    ) -> None:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = np.array(_names(labels.tolist()))
        for name in dict.fromkeys(domains.tolist()):
            learn(
                self.model_,
                rows[domains == name],
                names[domains == name],
                domain=name,
                selector=self.selector,
                expert=self.expert or "auto",
                epochs=self.epochs,
                max_experts=self.max_experts,
                pad=False,
                seed=int(seed),
                device=self.device,
            )

    def _rows(self, X: ArrayLike, is_new: bool) -> np.ndarray | pd.DataFrame:
        """`X` with numbers for headers, so that no column is taken for a label or a subject."""
        if not isinstance(X, pd.DataFrame) or all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
            options = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
            return validate_data(self, X, reset=is_new, **options)
        frame = validate_data(self, X, reset=is_new, skip_check_array=True)
        frame = frame.set_axis(list(map(str, range(frame.shape[1]))), axis=1)
        numbers = frame.select_dtypes("number").columns
        return frame.astype(dict.fromkeys(numbers, float)).reset_index(drop=True)


def _domains(domain: str | ArrayLike | None, count: int) -> np.ndarray:
    """The name of each row's domain."""
    names = np.asarray(_DEFAULT_DOMAIN if domain is None else domain)
    if names.shape not in ((), (count,)) or np.any(pd.isna(names)):
        raise TceemError(f"Give domain as one name, or as a name for each of the {count} rows.")
    return np.broadcast_to(names.astype(str), count)


def _names(labels: Iterable[object]) -> list[str]:
    return [number_text(label) if isinstance(label, float) else str(label) for label in labels]


def _in_order_of(model: ExpertEnsemble, labels: np.ndarray) -> np.ndarray:
    """The label that each class of `model` stands for."""
    numbers = [class_number(model.class_names, name) for name in _names(labels.tolist())]
    if len(set(numbers)) < len(numbers):
        alike = labels[[numbers.count(number) > 1 for number in numbers]].tolist()
        raise TceemError(f"The labels {alike} differ only in spelling. Give each class one label.")
    return labels[np.argsort(numbers)]
