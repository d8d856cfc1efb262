"""Continual learning with frozen per-task experts and a selector that routes among them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tceem_avalanche.checks import check_selector
    from tceem_avalanche.data.samples import Samples
    from tceem_avalanche.ensemble.model import ExpertEnsemble
    from tceem_avalanche.ensemble.prediction import Prediction
    from tceem_avalanche.errors import TceemError
    from tceem_avalanche.features.base import Features
    from tceem_avalanche.selectors.base import InDomainModel, Selector
    from tceem_avalanche.strategy import TaskConditionedEnsemble
    from tceem_avalanche.streams import make_stream
    from tceem_avalanche.verbs.combining import combine
    from tceem_avalanche.verbs.correcting import forget, rename_class
    from tceem_avalanche.verbs.drifting import drift
    from tceem_avalanche.verbs.estimator import TceemClassifier
    from tceem_avalanche.verbs.evaluating import evaluate
    from tceem_avalanche.verbs.exporting import export_onnx
    from tceem_avalanche.verbs.inspecting import inspect
    from tceem_avalanche.verbs.learning import learn
    from tceem_avalanche.verbs.predicting import predict
    from tceem_avalanche.verbs.thresholds import threshold

__all__ = [
    "ExpertEnsemble",
    "Features",
    "InDomainModel",
    "Prediction",
    "Samples",
    "Selector",
    "TaskConditionedEnsemble",
    "TceemClassifier",
    "TceemError",
    "check_selector",
    "combine",
    "drift",
    "evaluate",
    "export_onnx",
    "forget",
    "inspect",
    "learn",
    "make_stream",
    "predict",
    "rename_class",
    "threshold",
]

# Imported on first use: torch and Avalanche take seconds, and `tceem --help` needs neither.
_MODULES = {
    "ExpertEnsemble": "ensemble.model",
    "Features": "features.base",
    "InDomainModel": "selectors.base",
    "Prediction": "ensemble.prediction",
    "Samples": "data.samples",
    "Selector": "selectors.base",
    "TaskConditionedEnsemble": "strategy",
    "TceemClassifier": "verbs.estimator",
    "TceemError": "errors",
    "check_selector": "checks",
    "combine": "verbs.combining",
    "drift": "verbs.drifting",
    "evaluate": "verbs.evaluating",
    "export_onnx": "verbs.exporting",
    "forget": "verbs.correcting",
    "inspect": "verbs.inspecting",
    "learn": "verbs.learning",
    "make_stream": "streams",
    "predict": "verbs.predicting",
    "rename_class": "verbs.correcting",
    "threshold": "verbs.thresholds",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
