"""The default readout: a classifier that is derived from the statistics of all task records."""

from tceem_avalanche.readout.model import Reading, Readout
from tceem_avalanche.readout.statistics import Statistics

__all__ = ["Reading", "Readout", "Statistics"]
