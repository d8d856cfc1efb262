"""Comparing methods on streams."""

from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.experiment import run_experiment

__all__ = ["Experiment", "run_experiment"]
