"""Whole runs on Split MNIST, from loading the data to the last evaluation."""

import time

import numpy as np
import torch
from avalanche import training
from avalanche.benchmarks import SplitMNIST
from avalanche.evaluation.metrics import accuracy_metrics
from common import load, mlp
from torch import nn
from torchvision import transforms

from tceem_avalanche import TaskConditionedEnsemble
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.experts.optimizers import without_denormals
from tceem_avalanche.streams import BatchedLoading
from tceem_avalanche.streams.catalogue import data_folder

#: Avalanche's strategies, each with its optimizer and its settings.
BASELINES = {
    "Replay": (torch.optim.Adam, 1e-3, {"mem_size": 4400}),
    "GEM": (torch.optim.SGD, 0.01, {"patterns_per_exp": 1100, "memory_strength": 0.5}),
    "Naive": (torch.optim.Adam, 1e-3, {}),
    "LwF": (torch.optim.Adam, 1e-3, {"alpha": 4, "temperature": 2}),
    "EWC": (torch.optim.Adam, 1e-3, {"ewc_lambda": 1e6}),
}


def stock_benchmark(data_dir):
    """Avalanche's own, with the same pixel values as ours."""
    return SplitMNIST(
        5,
        shuffle=False,
        class_ids_from_zero_in_each_exp=True,
        train_transform=transforms.Pad(2),
        eval_transform=transforms.Pad(2),
        dataset_root=data_folder(data_dir),
    )


def make_strategy(name, is_batched, **common):
    if name == "tceem":
        return TaskConditionedEnsemble(expert=mlp, **common)
    (optimizer, rate, settings), model = BASELINES[name], mlp(2)
    # On our stream it also gets the faster optimizer that our experts have.
    optimizer = optimizer(model.parameters(), rate, fused=is_batched or None)
    strategy = getattr(training, name)(
        model=model,
        optimizer=without_denormals(optimizer) if is_batched else optimizer,
        criterion=nn.CrossEntropyLoss(),
        **settings,
        **common,
    )
    if is_batched:
        strategy.plugins.append(BatchedLoading())
    return strategy


def our_benchmark(data_dir, every):
    stream = load("split-mnist", data_dir)
    if every > 1:
        stream.train = {
            n: s.subset(torch.arange(0, len(s), every)) for n, s in stream.train.items()
        }
    return stream.benchmark()


def run(name, data, data_dir, epochs=4, every=1):
    """Accuracy in % and seconds. `data` is "stock", "ours" or "batched": ours with the plugin.

    Of our stream, only one training image in `every` is used.
    """
    torch.manual_seed(0)
    start = time.perf_counter()
    is_stock = data == "stock"
    benchmark = stock_benchmark(data_dir) if is_stock else our_benchmark(data_dir, every)
    evaluator = quiet_evaluator(accuracy_metrics(experience=True))
    protocol = {"train_epochs": epochs, "train_mb_size": 128, "eval_mb_size": 256}
    strategy = make_strategy(name, data == "batched", evaluator=evaluator, **protocol)
    with without_deprecations():
        for experience in benchmark.train_stream:
            strategy.train(experience)
            results = strategy.eval(benchmark.test_stream)
    return 100 * np.mean(list(results.values())), time.perf_counter() - start
