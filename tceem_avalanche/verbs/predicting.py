"""The rows of ``tceem predict``, as a DataFrame."""

from typing import Any

from tceem_avalanche.errors import TceemError
from tceem_avalanche.verbs.files import Model, opened
from tceem_avalanche.verbs.prediction_rows import prediction_frame


def predict(model: Model, inputs: Any, *, probabilities: bool = False, **options: Any) -> Any:
    """A row for each input, with its label, confidence, domain and familiarity.

    `inputs` is a path, a list of paths, a DataFrame or an array. `probabilities` adds a column for
    each class, and `options` are the levels and `tasks` of `ExpertEnsemble.predict`.
    """
    if "groups" in options:
        raise TceemError(
            "This reads its inputs a batch at a time. For groups, use ensemble.predict."
        )
    return prediction_frame(opened(model), inputs, probabilities, **options)
