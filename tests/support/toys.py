"""Tiny data and models for the tests."""

import os
import subprocess
import sys

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from tceem_avalanche import Samples, TaskConditionedEnsemble
from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.selectors.view import View
from tceem_avalanche.streams.stream import Stream

WIDTH = 12


def blobs(tasks=3, size=60, class_il=False, noise=0.5, seed=0):
    """Tasks a, b, c... of two Gaussian classes each."""
    generator = torch.Generator().manual_seed(seed)
    centres = 2 * torch.randn(tasks, 2, WIDTH, generator=generator)

    def source(task):
        labels = torch.arange(size) % 2
        inputs = centres[task, labels] + noise * torch.randn(size, WIDTH, generator=generator)
        return Source(inputs, labels + 2 * task * class_il)

    train, test = ({chr(ord("a") + task): source(task) for task in range(tasks)} for _ in range(2))
    return Stream(train, test, [str(c) for c in range(2 * tasks if class_il else 2)])


def foreign_benchmark(stream, **options):
    """Class-IL data in Avalanche's own kind of benchmark."""

    def dataset(part):
        data = TensorDataset(inputs_of(part), torch.cat([s.labels for s in part.values()]))
        data.targets = data.tensors[1].tolist()
        return data

    options = {"task_labels": False, "shuffle": False, **options}
    return nc_benchmark(dataset(stream.train), dataset(stream.test), len(stream.train), **options)


def inputs_of(part):
    return torch.cat([source.inputs for source in part.values()])


def small_model(classes):
    return nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, classes))


def stateful_model(classes):
    return nn.Sequential(
        nn.Linear(WIDTH, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, classes)
    )


def adam(parameters):
    return torch.optim.Adam(parameters, 0.03)


def strategy(**options):
    defaults = {
        "expert": small_model,
        "optimizer": adam,
        "train_mb_size": 16,
        "train_epochs": 3,
        "seed": 0,
    }
    return TaskConditionedEnsemble(**{**defaults, "evaluator": quiet_evaluator(), **options})


def trained(stream=None, **options):
    learner = strategy(**options)
    learner.train((stream or blobs()).benchmark().train_stream)
    return learner.model


def accuracy(ensemble, stream):
    labels = torch.cat([source.labels for source in stream.test.values()])
    return float((ensemble(inputs_of(stream.test)).argmax(1) == labels).float().mean())


class Outputs(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.seen = []

    def after_eval_iteration(self, strategy, **kwargs):
        self.seen.append(strategy.mb_output)


def outputs(learner, experiences):
    learner.plugins.append(plugin := Outputs())
    learner.eval(experiences)
    learner.plugins.remove(plugin)
    return torch.cat(plugin.seen)


def view(inputs, labels=None):
    labels = None if labels is None else torch.tensor(labels)
    return View(Samples(torch.tensor(inputs).float(), labels), Pixels())


def write_images(folder, classes=("cat", "dog"), count=10, domain=0, side=16, seed=0):
    """class/image, where a bar's place tells the class and the stripes tell the domain."""
    random = np.random.default_rng([seed, domain])
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        row = sum(name.lower().encode()) % 7 * side // 8
        for number in range(count):
            pixels = random.integers(0, 40, (side, side), dtype=np.uint8)
            pixels[:, :: domain + 2] += 90
            pixels[row : row + side // 8] = 250
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def tceem_command(*arguments):
    return [sys.executable, "-m", "tceem_avalanche", *map(str, arguments)]


def run_tceem(*arguments, **environment):
    """The command in a process of its own."""
    environment = {**os.environ, "TCEEM_DEBUG": "", **environment}
    return subprocess.run(
        tceem_command(*arguments), capture_output=True, text=True, env=environment
    )


def signal_network(classes):
    """The expert of the released model `signals`."""
    layers = nn.Conv1d(2, 4, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, classes))
