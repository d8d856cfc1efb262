"""Training a baseline on a toy stream."""

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from toys import blobs, small_model

from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.features.backbone import timm_network
from tceem_avalanche.options import parameters
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.stream import Stream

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


def tiny_vit(_=None):
    with seeded(1):
        return timm_network("test_vit", 32, pretrained=False)


def pictures():
    """Colour tells the domain, and the bright half the class, which differs between domains."""
    labels, generator = torch.arange(12) % 2, torch.Generator().manual_seed(0)

    def source(domain):
        images = 0.1 * torch.rand(12, 3, 32, 32, generator=generator)
        images[:, domain] += 0.6
        images[labels == domain, :, :16] += 0.3
        return Source(images, labels)

    return Stream(*({"a": source(0), "b": source(1)} for _ in range(2)), ["0", "1"])
