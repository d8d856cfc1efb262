"""How the expert `trees` is trained, in the strategy and in `learn` alike."""

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import Trees
from tceem_avalanche.experts.boosting import grown
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import first_fold


def boosted(architecture: Trees, samples: Samples) -> Expert:
    """The held-out samples say when to stop. A small task then grows as many on all its samples."""
    (rest, held_out), settings = first_fold(samples), architecture.settings
    forest = tested = grown(rest, held_out, **settings)
    if len(held_out) and len(rest) < 0.9 * len(samples):
        forest = grown(samples, **settings | {"max_iter": max(1, len(tested.roots))})
    return Expert(forest, samples.classes, architecture, tested=tested if len(held_out) else None)
