"""What a larger or smaller summary of each task gains, on a quarter of the training images."""

import time
from dataclasses import replace
from unittest.mock import patch

import torch
from common import load, parser, show
from situations_data import default_features
from situations_methods import Given
from torch import nn
from torch.nn import functional as F

from tceem_avalanche import ExpertEnsemble, defaults
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fitting import with_task
from tceem_avalanche.state import nbytes

#: The samples a class, and the directions a cluster.
SIZES = (4000, 16), (4000, 8), (2000, 8), (2000, 4), (1000, 8), (500, 8)


def measured(tasks: list[Samples], validation: Samples) -> list[str]:
    """With no share for the experts, which the summary does not affect."""
    records, start = ExpertEnsemble(features=Given()).records, time.process_time()
    for number, samples in enumerate(tasks):
        untrained = Expert(nn.Linear(*samples.shape, 2), samples.classes)
        records = with_task(records, str(number), samples, untrained, seed=0)
    unheard = tuple(replace(task, expert_share=0.0) for task in records.tasks)
    found = ExpertEnsemble.of(replace(records, tasks=unheard)).predict(validation.inputs)
    seconds = time.process_time() - start
    return [
        f"{100 * (found.labels == validation.labels).float().mean():.2f}",
        f"{F.nll_loss(found.log_probs.clamp_min(-9), validation.labels):.4f}",
        f"{seconds:.1f}",
        f"{nbytes([task.statistics for task in records.tasks]) / 1e6:.1f}",
    ]


def parts(name: str, data_dir) -> tuple[list[Samples], Samples]:
    tasks, inputs, labels = [], [], []
    for source in load(name, data_dir).train.values():
        features, rows = default_features(source.inputs), torch.arange(len(source))
        is_kept = rows % 4 > 0
        rest, held_out = Samples(features[is_kept], source.labels[is_kept]).split()
        held_out = Samples(held_out.inputs, held_out.labels)
        tasks.append(Samples(rest.inputs, rest.labels, held_out=held_out))
        inputs.append(features[~is_kept])
        labels.append(source.labels[~is_kept])
    return tasks, Samples(torch.cat(inputs), torch.cat(labels))


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    for name in "split-mnist", "split-fashion":
        data, rows = parts(name, arguments.data_dir), []
        for count, rank in SIZES:
            with patch.multiple(defaults, CLASS_ROWS=count, CLUSTER_RANK=rank):
                rows.append([str(count), str(rank), *measured(*data)])
        header = ["Samples a class", "Directions", "Accuracy %", "Log loss", "Seconds", "MB"]
        show(name, header, rows)
