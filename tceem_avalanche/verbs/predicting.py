"""The rows of ``tceem predict``, as a DataFrame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tceem_avalanche.verbs.files import Data, Model, opened
from tceem_avalanche.verbs.prediction_rows import prediction_frame

if TYPE_CHECKING:
    import pandas as pd


def predict(
    model: Model,
    inputs: Data,
    *,
    probabilities: bool = False,
    min_confidence: float = 0.0,
    min_margin: float = 0.0,
    min_familiarity: float = 0.0,
    tasks: Iterable[str] | None = None,
) -> pd.DataFrame:
    """A row for each input, with its label, confidence, domain and familiarity.

    An input that cannot be read has the cause in the column `error`.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one.
    inputs : a path, a DataFrame, an array, or a list of paths or images.
    probabilities : adds a column with each class's probability.
    min_confidence : abstain below this probability of being right.
    min_margin : abstain below these log-odds of the best domain against the second.
    min_familiarity : abstain on inputs unlike every domain. At most this share of a domain's own
        inputs is rejected with them.
    tasks : use only the domains with these names.
    """
    return prediction_frame(
        opened(model),
        inputs,
        probabilities,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
        tasks=tasks if tasks is None or isinstance(tasks, str) else list(tasks),
    )
