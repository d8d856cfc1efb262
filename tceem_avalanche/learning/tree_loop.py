"""How the expert `trees` is trained, in the strategy and in `learn` alike."""

import torch

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import Trees
from tceem_avalanche.experts.boosting import grown
from tceem_avalanche.experts.modules import logits_of
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.selectors.score_maps import best_temperature


def boosted(architecture: Trees, samples: Samples) -> Expert:
    """The held-out samples say when to stop. A small task then grows as many on all its samples."""
    (rest, held_out), settings = first_fold(samples), architecture.settings
    forest = tested = grown(rest, held_out, **settings)
    if not len(held_out):
        return Expert(forest, samples.classes, architecture)
    if len(rest) < 0.9 * len(samples):
        forest = grown(samples, None, **settings | {"max_iter": max(1, len(tested.roots))})
    # Trees that stop early, before they learn the noise, are less sure than they are right.
    targets = torch.searchsorted(samples.classes, held_out.labels)
    logits = logits_of(tested, held_out)
    temperature = best_temperature([logits], [targets], 1.0, held_out.weights)
    forest.values, forest.offsets = forest.values / temperature, forest.offsets / temperature
    return Expert(forest, samples.classes, architecture, logits / temperature)
