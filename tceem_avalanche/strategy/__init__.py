"""The Avalanche strategy."""

from tceem_avalanche.strategy.training import TaskConditionedEnsemble

__all__ = ["TaskConditionedEnsemble"]
