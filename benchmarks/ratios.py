"""Our speed and size against a peer, measured side by side in one process."""

import copy
import tempfile
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from against_avalanche import BASELINES, run
from common import accuracies, learner, load, mlp, parser, seconds, show
from torch.nn import functional as F

from tceem_avalanche import ExpertEnsemble
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.data.source import Source
from tceem_avalanche.experts.adapters import Adapter
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.inference.adapted import adapted_backbones
from tceem_avalanche.state import nbytes
from tceem_avalanche.streams.stream import Stream

whole_run = cache(run)


def _against(label, ours, peer, target):
    return f"{label} ({ours[0]:.2f}% against {peer[0]:.2f}%), s", ours[1], peer[1], target


def replay(data_dir):
    peer = whole_run("Replay", "stock", data_dir)
    ours = whole_run("tceem", "ours", data_dir)
    yield _against("tceem, stock Replay", ours, peer, "≤ 0.33")
    batched = whole_run("Replay", "batched", data_dir)
    yield _against("tceem, Replay on our stream with BatchedLoading", ours, batched, "≤ 1")
    brief = whole_run("tceem", "ours", data_dir, epochs=1, every=200)
    yield _against("tceem, one epoch on one image in 200", brief, batched, "≤ 0.25")


def gem(data_dir):
    runs = whole_run("tceem", "ours", data_dir), whole_run("GEM", "stock", data_dir)
    yield _against("tceem, stock GEM", *runs, "≤ 0.1")


def baselines(data_dir):
    for name in BASELINES:
        runs = whole_run(name, "batched", data_dir), whole_run(name, "stock", data_dir)
        yield _against(f"{name} with BatchedLoading, stock {name}", *runs, "< 1")


def experts(data_dir):
    stream = load("split-mnist", data_dir)
    experiences = stream.benchmark().train_stream

    def plain():
        for source in stream.train.values():
            model = mlp(2)
            optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
            for _ in range(4):
                for rows in torch.randperm(len(source)).split(128):
                    optimizer.zero_grad()
                    F.cross_entropy(model(source.inputs[rows]), source.labels[rows]).backward()
                    optimizer.step()

    def ours():
        learner(selector="equal").train(experiences)

    times = np.min([[seconds(ours), seconds(plain)] for _ in range(3)], 0)
    yield "Five experts in the strategy, in a plain loop, s", *times, "≤ 1.15"


def state(data_dir):
    strategy = learner()
    strategy.train(load("split-mnist", data_dir).benchmark().train_stream)
    model, weights = strategy.model, nbytes(strategy.model.experts) / 1e6
    yield (
        "The selector's state, the experts', MB",
        nbytes([task.in_domain for task in model.tasks]) / 1e6,
        weights,
        "≤ 0.5",
    )
    yield "All but the experts, the experts, MB", nbytes(model) / 1e6 - weights, weights, ""


def backbone(_):
    """DINOv2-small on synthetic photos. The paper's way gets the cheapest experts there are."""
    photos, labels = torch.rand(128, 3, 112, 112), torch.arange(16) % 2
    tasks = {str(task): Source(photos[16 * task :][:16], labels) for task in range(5)}
    paper = {"expert": "mlp:layers=0", "selector": "lof", "features": "tuned:limit=4:batch=2"}
    rates = []
    for options in {"expert": "head"}, paper:
        strategy = learner(**options)
        strategy.train(Stream(tasks, tasks, ["a", "b"]).benchmark().train_stream)
        rates.append(len(photos) / seconds(lambda model=strategy.model: model.predict(photos), 2))
    yield "One backbone, one per task, photos per s", *rates, "≥ 4"


def adapters(_):
    """Twenty domains of synthetic photos. What adapters have learned does not affect time."""
    photos = torch.rand(20, 10, 3, 112, 112)
    for label, step, target in ("their mean", 2, "≤ 1.1"), ("a second pass", 0, ""):
        tasks = {str(n): Source(photos[n], torch.arange(10) % 2 + step * n) for n in range(20)}
        strategy, names = learner(expert="auto"), list(map(str, range(2 + 19 * step)))
        strategy.train(Stream(tasks, tasks, names).benchmark().train_stream)
        records = strategy.model.records
        own = (Adapters.initial(records.features, Adapter().rank),)
        adapted = replace(records, tasks=tuple(replace(t, adapters=own) for t in records.tasks))
        models, batch = (ExpertEnsemble.of(adapted), strategy.model), photos[:, :5].flatten(0, 1)
        assert adapted_backbones(adapted.tasks), "these records cannot have adapters"
        times = np.min([[seconds(partial(m.predict, batch)) for m in models] for _ in range(3)], 0)
        yield f"100 photos with 20 sets of adapters in {label}, with none, s", *times, target


def tasks(data_dir):
    stream = load("permuted-mnist:experiences=100:samples=2000", data_dir)
    strategy, times = learner(), []
    for experience in stream.benchmark().train_stream:
        times.append(seconds(lambda one=experience: strategy.train(one)))
        if len(times) == 5:
            five = copy.deepcopy(strategy.model)
    yield "Learning the 100th task, the 2nd, s", times[-1], times[1], "≤ 2"
    found, oracle = accuracies(strategy.model, stream)
    yield "Accuracy with 100 tasks, the oracle's, %", found, oracle, "within 0.3"
    inputs = [source.inputs for source in stream.test.values()]
    for count, repeats in (1, 50), (100, 10), (1000, 5), (10_000, 3):
        times = []
        for model in strategy.model, five:
            own = torch.cat(inputs[: len(model.tasks)])
            mixed = own[torch.randint(len(own), (count,))]
            times.append(1000 * seconds(lambda m=model, x=mixed: m.predict(x), repeats))
        yield f"Predicting {count:,} mixed inputs with 100 tasks, with 5, ms", *times, "≤ 2"


def long_bench(data_dir):
    def whole(count):
        stream = f"permuted-mnist:experiences={count}:samples=1000"
        with tempfile.TemporaryDirectory() as out:
            settings = {"data_dir": data_dir, "out": out, "report": False}
            return run_experiment(streams=stream, methods="tceem", **settings)["seconds"].item()

    yield "bench with 50 tasks, with 5, s", whole(50), whole(5), "≤ 12"


def samples(data_dir):
    def whole(count, selector):
        benchmark = load(f"rotated-mnist:experiences=1:samples={count}", data_dir).benchmark()
        strategy = learner(selector=selector)
        strategy.train(benchmark.train_stream)
        strategy.eval(benchmark.test_stream)

    for selector, count, target in ("subspace", 4000, "≤ 12"), ("lof", 4000, ""):
        times = [seconds(lambda n=n, s=selector: whole(n, s)) for n in (10 * count, count)]
        yield f"{selector} on {10 * count:,} samples, on {count:,}, s", *times, target


PARTS = [replay, gem, baselines, experts, state, backbone, adapters, tasks, long_bench, samples]


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.only:
        torch.manual_seed(0)
        rows = [
            [label, f"{ours:.4g}", f"{peer:.4g}", f"{ours / peer:.3f}", target]
            for label, ours, peer, target in parts[name](arguments.data_dir)
        ]
        show(name, ["", "First", "Second", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
