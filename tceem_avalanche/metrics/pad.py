"""Presentation attack detection metrics."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tceem_avalanche.errors import TceemError


@dataclass(frozen=True)
class PadMetrics:
    """Rates from 0 to 1; NaN where the data lacks bona fide or attack samples."""

    #: The share of attacks detected at the best point of the ROC curve with at most `fdr`.
    tdr: float
    fdr: float
    #: False if there are fewer than 1 / `fdr` bona fide samples: `tdr` is then at no false alarm.
    resolved: bool
    #: Attacks that pass at the threshold, pooled as in LivDet.
    apcer: float
    #: The same for the worst attack type, as in ISO/IEC 30107-3.
    apcer_worst: float
    bpcer: float
    #: The mean of the pooled APCER and BPCER.
    acer: float
    eer: float
    auroc: float
    apcer_by_type: dict[str, float]
    #: False and true detection rates along the ROC curve.
    roc: tuple[NDArray[np.float64], NDArray[np.float64]] = field(repr=False, compare=False)


def pad_metrics(
    is_attack: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: float = 0.5,
    fdr: float = 0.002,
    attack_types: ArrayLike | None = None,
) -> PadMetrics:
    """Higher `scores` mean attack, and one at or above the fixed `threshold` is taken for one.

    Examples
    --------
    >>> result = pad_metrics([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    >>> result.apcer, result.bpcer, result.auroc, result.tdr, result.resolved
    (0.5, 0.5, 0.75, 0.5, False)
    """
    from sklearn.metrics import auc, roc_curve

    attack, values = _checked(is_attack, scores, fdr)
    flagged = values >= threshold
    apcer, bpcer = _share(~flagged[attack]), _share(flagged[~attack])
    kinds = np.full(len(values), "attack") if attack_types is None else np.asarray(attack_types)
    by_type = {str(k): _share(~flagged[attack & (kinds == k)]) for k in np.unique(kinds[attack])}
    tdr = eer = auroc = math.nan
    false = true = np.zeros(0)
    if attack.any() and not attack.all():
        false, true, _ = roc_curve(attack, values, drop_intermediate=False)
        tdr, auroc = float(true[false <= fdr + 1e-12].max()), float(auc(false, true))
        eer = float(np.interp(0, false + true - 1, false))
    return PadMetrics(
        tdr=tdr,
        fdr=fdr,
        resolved=bool((~attack).sum() * fdr >= 1 - 1e-9),
        apcer=apcer,
        apcer_worst=max(by_type.values(), default=math.nan),
        bpcer=bpcer,
        acer=(apcer + bpcer) / 2,
        eer=eer,
        auroc=auroc,
        apcer_by_type=by_type,
        roc=(false, true),
    )


def _checked(
    is_attack: ArrayLike, scores: ArrayLike, fdr: float
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    attack, values = np.asarray(is_attack), np.asarray(scores, dtype=float)
    if values.ndim != 1 or attack.shape != values.shape or not len(values):
        raise TceemError(
            f"Give one label and one score per sample, not shapes {attack.shape}, {values.shape}."
        )
    if not np.isin(attack, (0, 1)).all():
        raise TceemError("is_attack must hold 1 or True for an attack, and 0 or False otherwise.")
    if not np.isfinite(values).all():
        raise TceemError("Some scores are not finite. Give a non-response the highest score.")
    if not 0 < fdr < 1:
        raise TceemError(f"fdr is a share between 0 and 1, such as 0.002 for 0.2%, not {fdr}.")
    return attack.astype(bool), values


def _share(flags: NDArray[np.bool_]) -> float:
    return float(flags.mean()) if len(flags) else math.nan
