"""Comparing methods on streams."""

from typing import TYPE_CHECKING, Any

from tceem_avalanche.bench.config import Experiment

if TYPE_CHECKING:
    from tceem_avalanche.bench.experiment import run_experiment

__all__ = ["Experiment", "run_experiment"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a config's mistakes are found without torch."""
    if name != "run_experiment":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tceem_avalanche.bench.experiment import run_experiment

    return run_experiment
