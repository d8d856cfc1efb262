"""Joining models that were learned apart."""

import warnings
from pathlib import Path

from tceem_avalanche.editing.combining import combined
from tceem_avalanche.ensemble.model import LOST_THRESHOLDS, ExpertEnsemble
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.files import FilePath, located, require_writable
from tceem_avalanche.verbs.files import Model, locked, opened, paths_among


def combine(*models: Model, out: FilePath | None = None, force: bool = False) -> ExpertEnsemble:
    """One ensemble that answers as if it had learned the domains of all `models` in turn.

    The models stay as they are. Classes match by name, and domains of one name top each other up.

    Parameters
    ----------
    models : two or more ensembles, or paths of saved ones.
    out : where the result is also saved.
    force : lets `out` replace a file that exists, unless that is one of the `models`.
    """
    if out is not None:
        require_writable(located(out), None, paths_among(*models), force)
    named = {}
    for number, model in enumerate(models, 1):
        name = f"Model {number}" if isinstance(model, ExpertEnsemble) else str(model)
        named[name] = opened(model).records
    ensemble = ExpertEnsemble.of(combined(named))
    if any(r.operating_point for r in named.values()) and not ensemble.records.operating_point:
        warnings.warn(LOST_THRESHOLDS, TceemWarning, stacklevel=2)
    ensemble.to(ensemble.device)
    if out is not None:
        with locked(Path(out)) as file:
            ensemble.save(file)
    return ensemble
