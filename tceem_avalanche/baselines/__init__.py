"""Avalanche's strategies, with their settings and repairs."""

from tceem_avalanche.baselines.catalogue import BASELINES, Baseline

__all__ = ["BASELINES", "Baseline"]
