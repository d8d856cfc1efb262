"""On Split MNIST: calibration, unfamiliar inputs, ONNX export, and the paper's merge."""

import copy

import numpy as np
import onnxruntime
import torch
from common import learner, load, parser, show
from sklearn.metrics import roc_auc_score

from tceem_avalanche import export_onnx, metrics, registry


def joined(stream, name):
    return torch.cat([getattr(source, name) for source in stream.test.values()])


def accuracy(ensemble, stream, fusion):
    ensemble = copy.copy(ensemble)
    ensemble.fusion = registry.create("fusions", fusion)
    correct = [
        ensemble(source.inputs).argmax(1) == source.labels for source in stream.test.values()
    ]
    return 100 * np.mean([float(part.double().mean()) for part in correct])


def merges(ensemble, stream, seed):
    for recipe in None, "statistics", "paper":
        merged = copy.deepcopy(ensemble)
        if recipe:
            merged.merge(["0-1", "2-3"], recipe=recipe, seed=seed)
        for fusion in "shared", "hard":
            yield (
                f"Three tasks, merge recipe {recipe}, fusion {fusion}",
                accuracy(merged, stream, fusion),
            )


def measure(stream, fashion, seed, out):
    strategy = learner(seed=seed)
    ensemble, experiences = strategy.model, stream.benchmark().train_stream
    strategy.train(experiences[:3])
    yield from merges(ensemble, stream.first(3), seed)
    strategy.train(experiences[3:])
    inputs, labels = joined(stream, "inputs"), joined(stream, "labels")
    digits, clothes = (ensemble.predict(x, min_familiarity=0.01) for x in (inputs, fashion))
    yield "ECE", metrics.expected_calibration_error(digits.confidence, digits.labels == labels)
    is_digit = [1] * len(inputs) + [0] * len(fashion)
    yield (
        "AUROC against Fashion-MNIST",
        roc_auc_score(is_digit, torch.cat([digits.familiarity, clothes.familiarity])),
    )
    yield "Digits rejected at familiarity 0.01", float(digits.abstained.double().mean())
    yield "Fashion-MNIST rejected at familiarity 0.01", float(clothes.abstained.double().mean())
    out.mkdir(parents=True, exist_ok=True)
    export_onnx(ensemble, out / "model.onnx")
    session = onnxruntime.InferenceSession(out / "model.onnx")
    found = np.concatenate([session.run(None, {"inputs": x.numpy()})[0] for x in inputs.split(500)])
    yield "ONNX: labels that differ", (found.argmax(1) != digits.labels.numpy()).sum()
    yield (
        "ONNX: largest difference in probability",
        np.abs(found - digits.log_probs.exp().numpy()).max(),
    )


def main() -> None:
    arguments = parser(__doc__, "saved-models", seeds=1).parse_args()
    torch.set_num_threads(arguments.threads)
    stream = load("split-mnist", arguments.data_dir)
    fashion = joined(load("split-fashion", arguments.data_dir), "inputs")
    runs = [dict(measure(stream, fashion, seed, arguments.out)) for seed in range(arguments.seeds)]
    summaries = np.mean, np.min, np.max
    rows = [
        [name, *(f"{f([run[name] for run in runs]):.4g}" for f in summaries)] for name in runs[0]
    ]
    show("Split MNIST", ["", "Mean", "Least", "Most"], rows)


if __name__ == "__main__":
    main()
