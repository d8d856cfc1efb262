"""The synthetic attack-detection stream."""

import numpy as np
import torch

from tceem_avalanche.data.source import Source
from tceem_avalanche.data.synthetic_iris import BONA_FIDE, SENSORS, draw, mixed_kinds
from tceem_avalanche.formats.pad_labels import PAD_CLASSES
from tceem_avalanche.options import Count, Index
from tceem_avalanche.streams.stream import Stream


def synthetic_pad(samples: Count = 1000, seed: Index = 0) -> Stream:
    """Synthetic iris-like images from five sensors, bona fide against attack."""
    kinds = mixed_kinds(samples)
    labels = torch.tensor([int(kind != BONA_FIDE) for kind in kinds])
    random = np.random.default_rng(seed)

    def sources() -> dict[str, Source]:
        images = {name: draw(sensor, kinds, random)[:, None] for name, sensor in SENSORS.items()}
        return {n: Source(torch.from_numpy(x) / 255, labels, kinds) for n, x in images.items()}

    return Stream(sources(), sources(), PAD_CLASSES, synthetic=True)
