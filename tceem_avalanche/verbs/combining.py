"""Joining models that were learned apart."""

import warnings
from os import PathLike
from pathlib import Path

from tceem_avalanche.editing.combining import combined
from tceem_avalanche.ensemble.model import LOST_THRESHOLDS, ExpertEnsemble
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.files import located, require_not_among
from tceem_avalanche.verbs.files import Model, locked, opened


def combine(*models: Model, out: str | PathLike[str] | None = None) -> ExpertEnsemble:
    """One ensemble that answers as if it had learned the domains of all `models` in turn.

    The models stay as they are. Classes match by name, and domains of one name top each other up.
    With `out`, the result is also saved there.
    """
    paths = [located(model) for model in models if not isinstance(model, ExpertEnsemble)]
    if out is not None:
        require_not_among(located(out), paths)
    named = {
        f"Model {number}" if isinstance(model, ExpertEnsemble) else str(model): opened(
            model
        ).records
        for number, model in enumerate(models, 1)
    }
    ensemble = ExpertEnsemble.of(combined(named))
    if any(r.operating_point for r in named.values()) and not ensemble.records.operating_point:
        warnings.warn(LOST_THRESHOLDS, TceemWarning, stacklevel=2)
    ensemble.to(ensemble.device)
    if out is not None:
        with locked(Path(out)) as file:
            ensemble.save(file)
    return ensemble
