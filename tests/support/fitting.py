"""Training a baseline on a toy stream."""

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from toys import blobs, small_model

from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.options import parameters
from tceem_avalanche.seeding import seeded

STREAM = blobs(size=40)


def fit(build, stream=STREAM, make_model=small_model, extra=(), **options):
    with seeded(0), without_deprecations():
        model = make_model(len(stream.classes))
        if "stream" in parameters(build):
            options["stream"] = stream
        common = {
            "model": model,
            "optimizer": torch.optim.SGD(model.parameters(), 0.05),
            "criterion": nn.CrossEntropyLoss(),
            "train_mb_size": 10,
            "train_epochs": 2,
            "eval_mb_size": 50,
            "device": "cpu",
            "evaluator": quiet_evaluator(),
        }
        strategy = build(**common | options)
        strategy.plugins.extend(extra)
        strategy.train(stream.benchmark().train_stream)
    return strategy


def weights(strategy):
    return parameters_to_vector(strategy.model.parameters())
