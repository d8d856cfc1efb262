"""Our strategy on Avalanche's own SplitMNIST, and our time against stock Replay's."""

import time

import numpy as np
import torch
from avalanche.benchmarks import SplitMNIST
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Replay
from common import parser, show
from torch import nn
from torchvision import transforms

from tceem_avalanche import TaskConditionedEnsemble, make_stream
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.streams.catalogue import data_folder


def mlp(classes, inputs=1024):
    layers = nn.Linear(inputs, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(400, classes))


def stock(data_dir, **options):
    even_odd = {"shuffle": False, "class_ids_from_zero_in_each_exp": True}
    return SplitMNIST(5, dataset_root=data_folder(data_dir), **even_odd, **options)


def replay(data_dir, **common):
    pad = transforms.Compose([transforms.Pad(2), transforms.Normalize(0.1307, 0.3081)])
    model = mlp(2)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    strategy = Replay(
        model=model, optimizer=optimizer, criterion=nn.CrossEntropyLoss(), mem_size=4400, **common
    )
    return stock(data_dir, train_transform=pad, eval_transform=pad), strategy


def ours_on_stock(data_dir, **common):
    return stock(data_dir), TaskConditionedEnsemble(expert=lambda n: mlp(n, 784), **common)


def ours(data_dir, **common):
    return make_stream("split-mnist", data_dir=data_dir), TaskConditionedEnsemble(
        expert=mlp, **common
    )


def run(build, seed, data_dir):
    torch.manual_seed(seed)
    start, evaluator = time.perf_counter(), quiet_evaluator(accuracy_metrics(experience=True))
    benchmark, strategy = build(
        data_dir, train_epochs=4, train_mb_size=128, eval_mb_size=256, evaluator=evaluator
    )
    for experience in benchmark.train_stream:
        strategy.train(experience)
        results = strategy.eval(benchmark.test_stream)
    return 100 * np.mean(list(results.values())), time.perf_counter() - start


def main() -> None:
    arguments = parser(__doc__, "stock", seeds=1).parse_args()
    torch.set_num_threads(arguments.threads)
    cases = {
        "Replay on SplitMNIST": replay,
        "tceem on SplitMNIST": ours_on_stock,
        "tceem on split-mnist": ours,
    }
    runs = [
        [run(build, seed, arguments.data_dir) for build in cases.values()]
        for seed in range(arguments.seeds)
    ]
    means = np.mean(runs, 0)
    rows = [
        [n, f"{a:.2f}", f"{s:.1f}", f"{s / means[0, 1]:.2f}"]
        for n, (a, s) in zip(cases, means, strict=True)
    ]
    show("Against stock Avalanche", ["", "Accuracy", "Seconds", "Against Replay"], rows)


if __name__ == "__main__":
    main()
