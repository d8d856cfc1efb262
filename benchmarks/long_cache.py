"""How often the backbone reads each image of a synthetic stream with DomainNet's sizes.

The backbone is tiny, and the caches shrink with its features. So they are as full as they would be
under the 3,072 features of ViT-B/16.
"""

import argparse
import os
import tempfile
from unittest.mock import patch

import torch

from tceem_avalanche.bench import Experiment, run_experiment, workspace
from tceem_avalanche.data.source import Source
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.streams.stream import Stream

#: DomainNet's training and test images in each domain, to the nearest thousand.
SIZES = (34, 15), (36, 16), (50, 22), (121, 52), (121, 52), (48, 21)
SCALE = 256 / 3072


def stream() -> Stream:
    generator = torch.Generator().manual_seed(0)

    def source(thousands: int) -> Source:
        labels = torch.arange(1000 * thousands) % 10
        noise = torch.rand(len(labels), 1, 8, 8, generator=generator)
        return Source((noise + labels.view(-1, 1, 1, 1) / 10) / 2, labels)

    parts = ({str(n): source(sizes[part]) for n, sizes in enumerate(SIZES)} for part in (0, 1))
    return Stream(*parts, list(map(str, range(10))), synthetic=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default="ncm,ncm:normalise=false")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    counts, embed = [], Timm.embed
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, TCEEM_CACHE_DIR=folder),
        patch.object(workspace, "MEMORY_BYTES", workspace.MEMORY_BYTES * SCALE),
        patch.object(Timm, "batch_size", 4096),
        patch.object(Timm, "embed", lambda self, x: counts.append(len(x)) or embed(self, x)),
    ):
        run_experiment(
            streams=stream,
            backbone="timm/test_vit:pretrained=false",
            size=16,
            cache_gb=Experiment().cache_gb * SCALE,
            out=folder,
            report=False,
            **vars(arguments),
        )
    images = 1000 * sum(map(sum, SIZES))
    print(f"The backbone read each of {images:,} images {sum(counts) / images:.2f} times.")


if __name__ == "__main__":
    main()
