"""What Avalanche's own plugins mean for a strategy that freezes a new expert each time."""

from collections.abc import Iterable
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training import plugins as known

from tceem_avalanche.errors import TceemError

_ONE_MODEL = (
    "works on one model that is trained on, but here each experience gets a new expert and the "
    "earlier ones are frozen"
)
_OWN_CLASSIFIER = "puts a classifier of its own in place of the experts and the selector"
_REFUSED = {
    _ONE_MODEL: (
        *(known.EWCPlugin, known.MASPlugin, known.RWalkPlugin, known.LFLPlugin),
        *(known.SynapticIntelligencePlugin, known.GEMPlugin, known.AGEMPlugin, known.LwFPlugin),
        *(known.FeatureDistillationPlugin, known.MIRPlugin, known.RARPlugin),
        *(known.GSS_greedyPlugin, known.GenerativeReplayPlugin),
    ),
    "starts the model anew, which would delete the earlier experts": (
        known.GDumbPlugin,
        known.FromScratchTrainingPlugin,
    ),
    _OWN_CLASSIFIER: (
        *(known.BiCPlugin, known.CoPEPlugin, known.CWRStarPlugin),
        *(known.CurrentDataNCMUpdate, known.MemoryNCMUpdate, known.NCMOracle),
        *(known.CurrentDataFeCAMUpdate, known.MemoryFeCAMUpdate, known.FeCAMOracle),
    ),
}


def require_fitting(plugins: Iterable[Any]) -> None:
    for plugin in plugins:
        for reason, kinds in _REFUSED.items():
            if isinstance(plugin, kinds):
                raise TceemError(f"{type(plugin).__name__} {reason}. Leave the plugin out.")


def steers_training(strategy: Any, stream: str) -> bool:
    """Whether a plugin stops or slows the expert's training by its score on this stream."""
    for plugin in strategy.plugins:
        if isinstance(plugin, known.EarlyStoppingPlugin):
            if f"{stream}_stream".startswith(plugin.val_stream_name.partition("/")[0]):
                return True
        elif isinstance(plugin, known.LRSchedulerPlugin) and plugin.metric == "val_loss":
            return True
    return False


def acts_between_test_batches(strategy: Any) -> bool:
    """Whether a plugin is called for each test batch, and so could change the model meanwhile."""
    own = strategy.evaluator, strategy.clock
    calls = [
        f"{when}_eval_{what}" for when in ("before", "after") for what in ("iteration", "forward")
    ]
    return any(
        getattr(type(plugin), call, None) not in (None, getattr(SupervisedPlugin, call))
        for plugin in strategy.plugins
        if plugin not in own
        for call in calls
    )


def restart_early_stopping(strategy: Any) -> None:
    """For a new expert, which must not be held to the score of any model before it."""
    for plugin in strategy.plugins:
        if isinstance(plugin, known.EarlyStoppingPlugin):
            plugin.before_training_exp(strategy)
            results = strategy.evaluator.last_metric_results
            for name in [name for name in results if name.startswith(plugin.metric_key)]:
                del results[name]
