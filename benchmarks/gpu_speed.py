"""Images a second through a backbone, from files and from memory: what decoding costs a GPU."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from common import seconds, show

from tceem_avalanche.baselines.pretrained import RANPAC_TRAINING, adapt_to_first
from tceem_avalanche.data.source import Source
from tceem_avalanche.evaluation.quiet import without_deprecations
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.backbone import timm_network
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.streams.own import own_stream
from tceem_avalanche.streams.varied import augmented


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of domains; the first is read")
    parser.add_argument("--model", default="vit_base_patch16_224")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    model, size, device = arguments.model, arguments.size, arguments.device
    stream = own_stream(arguments.photos, size=size).first(1)
    ((name, files),) = stream.train.items()
    loaded = replace(files, inputs=files.samples("cpu").inputs)
    network = timm_network(model, size, pretrained=False)
    training = Training(**RANPAC_TRAINING | {"epochs": 1})

    def read(backbone: Timm, source: Source) -> None:
        backbone.read(source.samples(device)).cpu()

    def adapt(source: Source) -> None:
        varied = augmented(replace(stream, train={name: source}), True, size)
        with without_deprecations():
            adapt_to_first(network, varied, training, device)

    works = {"Training adapters on augmented images": adapt}
    for precision in "auto", "fp32":
        backbone = Timm(model, size, False, precision=precision).prepare(loaded.samples(device))
        works[f"Features, precision={precision}"] = partial(read, backbone)
    rows = [
        [title, *(f"{len(s) / seconds(partial(work, s), 3):.0f}" for s in (files, loaded))]
        for title, work in works.items()
    ]
    title = f"{model} at {size} px, {torch.get_num_threads()} threads"
    show(title, ["Images a second", "From files", "From memory"], rows)


if __name__ == "__main__":
    main()
