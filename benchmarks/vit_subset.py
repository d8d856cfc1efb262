"""The paper's pretrained ViT-B/16 on a subset of Split MNIST that a CPU can manage."""

import time

import torch
from common import load, parser, show

from tceem_avalanche import TaskConditionedEnsemble, metrics
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.evaluation.quiet import quiet_evaluator


def main() -> None:
    options = parser(__doc__, "vit", seeds=1)
    options.add_argument("--train", type=int, default=45, help="images per task")
    options.add_argument("--test", type=int, default=20, help="images per task")
    options.add_argument("--tasks", type=int, default=2)
    options.add_argument("--epochs", type=int, default=1)
    options.add_argument("--neighbors", type=int, default=20)
    options.add_argument("--device", default="cpu")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    stream = load("split-mnist", arguments.data_dir).first(arguments.tasks)
    for part, count in (stream.train, arguments.train), (stream.test, arguments.test):
        part.update({n: s.subset(torch.arange(min(count, len(s)))) for n, s in part.items()})
    inputs, labels = (
        torch.cat([getattr(s, n) for s in stream.test.values()]) for n in ("inputs", "labels")
    )
    tasks = torch.repeat_interleave(torch.tensor(list(map(len, stream.test.values()))))
    tuned, rows = f"paper:epochs={arguments.epochs}", []
    for features in ["paper:epochs=0", *[tuned, f"{tuned}:blocks=1"] * bool(arguments.epochs)]:
        strategy = TaskConditionedEnsemble(
            expert="mlp",
            selector=f"lof:neighbors={arguments.neighbors}",
            features=features,
            train_epochs=20,
            seed=0,
            cache=Cache(),
            device=arguments.device,
            evaluator=quiet_evaluator(),
        )
        strategy.train(stream.benchmark().train_stream)
        start = time.perf_counter()
        prediction = strategy.model.predict(inputs)
        accuracy = float((prediction.labels.cpu() == labels).float().mean())
        rate = len(inputs) / (time.perf_counter() - start)
        error = metrics.routing_error(prediction.scores.cpu(), tasks)
        rows.append([features, f"{100 * accuracy:.1f}", f"{100 * error:.1f}", f"{rate:.1f}"])
    show("ViT-B/16 with LOF", ["Features", "Accuracy", "Routing error", "Images per second"], rows)


if __name__ == "__main__":
    main()
