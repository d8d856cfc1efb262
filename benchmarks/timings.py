"""Selectors, extractors, saved models and reports, on a small input and one ten times as large."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import torch
from common import command, load, mlp, parser, seconds, show

from tceem_avalanche import ExpertEnsemble, Samples, registry
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.learning import fitting
from tceem_avalanche.learning.experts import adopted
from tceem_avalanche.report import write_report
from tceem_avalanche.selectors.references import Equal


def _adopt(model, samples):
    """As `model.adopt`, but with the features that `samples` has already."""
    expert = adopted(mlp(10), samples, None)
    model.records = fitting.with_task(model.records, "a", samples, expert, seed=0)


def selectors(digits, _):
    """Seconds to fit and calibrate one task of ten classes, given its features, and to predict"""
    features = registry.create("features", "oriented2")
    names = [n for n in registry.entries("selectors") if n != "not-mine"]
    names = [n for n in names if not issubclass(registry.load("selectors", n), Equal)]
    cache, times = Cache(), {name: [] for name in names}
    for count in 2_000, 20_000:
        samples = digits.subset(torch.arange(count)).samples("cpu", cache)
        samples.features_of(features)
        for name in names:
            model = ExpertEnsemble(name, features)
            times[name].append(seconds(partial(_adopt, model, samples)))
            queries = digits.inputs[-count // 2 :]
            times[name].append(seconds(lambda m=model, x=queries: m.predict(x)))
    for name, (fit, predict, large_fit, large_predict) in times.items():
        yield f"{name}: fit 2,000", fit, large_fit
        yield f"{name}: predict 1,000", predict, large_predict


def extractors(digits, _):
    """Seconds to prepare an extractor for one task and apply it, on 2,000 digits"""

    def extract(name, count):
        samples = Samples(digits.inputs[:count], digits.labels[:count])
        samples.features_of(registry.create("features", name).prepare(samples).for_task(samples))

    for name in "oriented2", "lifted", "fourier", "pca", "tuned":
        yield name, *(seconds(lambda n=name, c=c: extract(n, c), 2) for c in (2_000, 20_000))


def models(digits, folder):
    """Seconds with a model of 5 tasks of ten classes"""
    model, file, inputs = ExpertEnsemble(), folder / "model", digits.inputs[:10_000]

    def measure(tasks):
        for task in range(len(model.tasks), tasks):
            shifted = digits.inputs[:2000].roll(task * 17)
            model.adopt(str(task), mlp(10), shifted, digits.labels[:2000])
        return {
            "predict one image": seconds(lambda: model.predict(inputs[:1]), 20),
            "predict 10,000": seconds(lambda: model.predict(inputs), 2),
            "save": seconds(lambda: model.save(file), 2),
            "load": seconds(lambda: ExpertEnsemble.load(file, expert=mlp), 2),
        }

    small, large = measure(5), measure(50)
    return ((name, small[name], large[name]) for name in small)


def reports(_, folder):
    """Seconds for the report of 60 runs: six methods, copied to ten seeds"""
    run_experiment(out=folder / "one", training={"epochs": 1}, report=False)

    def measure(seeds):
        out = shutil.copytree(folder / "one", folder / f"seeds-{seeds}")
        for file in list((out / "runs").iterdir()):
            record = json.loads(file.read_text())
            for seed in range(1, seeds):
                twin = record | {"seed": seed, "key": f"{record['key']}{seed}"}
                twin["accuracy"] -= seed % 7 / 1000
                (out / "runs" / f"{twin['key']}.json").write_text(json.dumps(twin))
        return seconds(lambda: write_report(out)), command("report", out)

    return zip(["write_report", "tceem report"], measure(10), measure(100), strict=True)


def main() -> None:
    parts = {part.__name__: part for part in (selectors, extractors, models, reports)}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    (digits,) = load("rotated-mnist:experiences=1", arguments.data_dir).train.values()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            rows = [
                [label, f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}"]
                for label, small, large in parts[name](digits, Path(folder))
            ]
        show(parts[name].__doc__, ["", "Small", "Ten times", "Growth"], rows)


if __name__ == "__main__":
    main()
