"""Permuted and Rotated MNIST with 20 experiences of full size, evaluated once at the end."""

import torch
from common import accuracies, learner, load, parser, show

from tceem_avalanche.state import nbytes


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--streams", nargs="+", default=["permuted-mnist", "rotated-mnist"])
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.streams:
        stream = load(f"{name}:experiences=20", arguments.data_dir)
        for seed in arguments.seeds:
            strategy = learner(seed=seed)
            strategy.train(stream.benchmark().train_stream)
            figures = *accuracies(strategy.model, stream), nbytes(strategy.model) / 1e6
            header = ["tceem", "oracle", "Retained MB"]
            show(f"{name}, seed {seed}", header, [[f"{figure:.2f}" for figure in figures]])


if __name__ == "__main__":
    main()
