"""Answering again in float32 where the backbone's rounding could have changed the label."""

from collections.abc import Iterable
from dataclasses import fields

import torch

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import full_precision
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.inference import predicting

#: In nats. On solar cells, the hardest data at hand, bfloat16 moved 99% of small leads by less.
CLOSE = 0.3


def with_exact_close_calls(
    records: TaskSet, samples: Samples, found: Prediction, tasks: Iterable[str] | None
) -> Prediction:
    """`found`, with float32's answers for the inputs whose label leads by less than `CLOSE`."""
    rounds = any(isinstance(part, Timm) and part.rounds for part in records.backbones)
    if not rounds or found.log_probs.shape[1] < 2:
        return found
    best, second = found.log_probs.topk(2).values.T
    point = records.operating_point
    lead = point.excess(found, records.names).abs() if point else best - second
    if len(rows := torch.where(lead < CLOSE)[0]):
        with full_precision():
            parts = map(Samples, samples.subset(rows).batches())
            exact = Prediction.joined([predicting.predict(records, part, tasks) for part in parts])
        for field in fields(found):
            getattr(found, field.name)[rows] = getattr(exact, field.name)
    return found
