"""How `learn` trains an expert, with no Avalanche."""

import copy
from dataclasses import replace

from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.modules import freeze
from tceem_avalanche.experts.training import Training
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.folds import first_fold


def trained_in_plain_loop(draft: Draft, given: Training) -> Expert:
    """The held-out samples join in the last quarter of the epochs, once it has been tested."""
    training, samples = given.over(getattr(draft.factory, "training", {})), draft.samples
    network, (rest, held_out) = draft.new_network(), first_fold(samples)
    objective = draft.base.objective
    loop = Loop(network, draft.classes, training.make_optimizer, training.batch, objective)
    epochs = training.epochs_for(len(samples))
    late = epochs // 4 or min(1, epochs - 1)
    loop.run(rest, epochs - late)
    expert = Expert(network, draft.classes, draft.architecture)
    if len(held_out):
        backbone = draft.architecture and draft.architecture.features
        tested = freeze(copy.deepcopy(network, {id(backbone): backbone}))
        expert = replace(expert, error=expert.error_on(held_out), tested=tested)
    loop.run(samples if late else held_out, late or 1)
    return expert
