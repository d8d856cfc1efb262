from typing import Any

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.errors import PluginError, unknown_name
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View


class SklearnDetector(InDomainModel):
    """Any scikit-learn estimator with `score_samples`, given as an object or by class name.

    Examples
    --------
    >>> from sklearn.mixture import GaussianMixture
    >>> selector = SklearnDetector(GaussianMixture(4, covariance_type="diag"))
    """

    needs = ("whatever the detector keeps",)

    def __init__(self, detector: Any = "GaussianMixture") -> None:
        self.detector = _by_name(detector) if isinstance(detector, str) else detector
        if not hasattr(self.detector, "score_samples"):
            raise PluginError(
                f"{self.detector!r} has no score_samples method. LocalOutlierFactor has one only "
                "with novelty=True."
            )

    def fit(self, samples: View) -> None:
        self.detector.fit(samples.features.cpu().double().numpy())

    def score(self, samples: View) -> Tensor:
        scores = self.detector.score_samples(samples.features.cpu().double().numpy())
        return torch.as_tensor(scores, dtype=torch.float32, device=samples.device)

    def get_state(self) -> dict[str, Any]:
        from skops import io

        data = io.dumps(self.detector)
        if untrusted := io.get_untrusted_types(data=data):
            raise PluginError(
                f"{type(self.detector).__name__} cannot be saved: skops does not vouch for loading "
                f"{', '.join(untrusted)}. Use another detector, or write an InDomainModel."
            )
        return {"detector": np.frombuffer(data, np.uint8)}

    def set_state(self, state: dict[str, Any]) -> None:
        from skops import io

        self.detector = io.loads(state["detector"].tobytes())


def _by_name(name: str) -> Any:
    from sklearn.utils import all_estimators

    detectors = {n.lower(): cls for n, cls in all_estimators() if hasattr(cls, "score_samples")}
    if name.lower() not in detectors:
        raise unknown_name("scikit-learn detector", name, detectors)
    detector = detectors[name.lower()]()
    return detector.set_params(novelty=True) if hasattr(detector, "novelty") else detector
