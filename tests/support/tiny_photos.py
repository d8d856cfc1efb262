"""Synthetic photos and a thin backbone with random weights, for the tests of adapters."""

import torch

from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.data.samples import LazyInputs
from tceem_avalanche.features.pretrained import Timm


def colours(count, domain=0, seed=0):
    """The class is the parity of the bright channels, and a domain has its own dark quarter."""
    generator = torch.Generator().manual_seed(10 * seed + domain)
    bright = torch.randint(2, (count, 3, 1, 1), generator=generator)
    images = 0.2 + 0.5 * bright + 0.1 * torch.rand(count, 3, 32, 32, generator=generator)
    images[:, :, 16 * domain : 16 * domain + 16, :16] = 0
    return images, bright.flatten(1).sum(1) % 2


IMAGES = torch.cat([colours(10, domain, 1)[0] for domain in (0, 1)])


class Counted(LazyInputs):
    """Images that count how many of them have been read in batches."""

    def __init__(self, images):
        self.images, self.count, self.largest = images, 0, 0

    def __len__(self):
        return len(self.images)

    def read(self, rows):
        self.count += len(rows) * (len(rows) > 1)
        self.largest = max(self.largest, len(rows))
        return self.images[rows]

    def known_statistics(self, rows):
        return image_statistics(self.images[rows])


def backbone(model="test_vit", **options):
    return Timm(model, 32, pretrained=False, **options)
