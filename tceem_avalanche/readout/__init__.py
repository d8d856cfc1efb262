"""Each task's statistics, and the densities and classifiers that those of all tasks give."""

from tceem_avalanche.readout.model import Reading, Readout
from tceem_avalanche.readout.statistics import Statistics

__all__ = ["Reading", "Readout", "Statistics"]
