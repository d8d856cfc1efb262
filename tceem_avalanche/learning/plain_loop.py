"""How `learn` trains an expert, with no Avalanche."""

from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.training import Training
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.experts import Expert, tested_on
from tceem_avalanche.learning.folds import first_fold, late_epochs


def trained_in_plain_loop(draft: Draft, given: Training) -> Expert:
    """The held-out samples join in the last quarter of the epochs, once it has been tested."""
    training, samples = given.over(getattr(draft.factory, "training", {})), draft.samples
    network, (rest, held_out) = draft.new_network(), first_fold(samples)
    objective = draft.base.objective
    loop = Loop(network, draft.classes, training.make_optimizer, training.batch, objective)
    epochs = training.epochs_for(len(samples))
    late = late_epochs(epochs)
    with draft.summarising(network, epochs - late):
        loop.run(rest, epochs - late)
        tested = tested_on(held_out, network)
    loop.run(samples if late else held_out, late or 1)
    return Expert(network, draft.classes, draft.architecture, tested)
