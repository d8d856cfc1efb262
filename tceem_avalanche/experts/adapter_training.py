"""Training a task's adapters toward its own frozen class means.

The statistics of all tasks are those of the frozen backbone. Adapters that turn an image toward
its frozen class mean thus help every classifier on those statistics, and so does their mean.
The constants were chosen on validation data, as docs/photos.md tells.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import one_thread
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.adapters import Adapter
from tceem_avalanche.features.low_rank import Adapters, blocks_of
from tceem_avalanche.progress import track

#: A task's images are held in memory up to this size. More are read again in each epoch.
HELD_BYTES = 2**29
_BATCH = 16
#: Cosines times this are logits. At more, images that are right already would teach nothing.
_SCALE = 6.0
#: The weights of a feature's squared distances from its frozen self and from its class mean.
_TO_SELF, _TO_MEAN = 0.1, 0.05


@torch.enable_grad()
def trained_adapters(architecture: Adapter, samples: Samples) -> Adapters:
    """Adapters for the backbone of the prepared `architecture`, trained on all `samples`."""
    backbone = architecture.features
    with one_thread():
        loss_of = _ClassMeanLoss(samples.features_of(backbone), samples.labels)
    has_room = len(samples) * samples.first.nbytes <= HELD_BYTES
    images = Samples(samples.map(lambda batch: batch, _BATCH)) if has_room else samples

    adapters = Adapters.initial(backbone, architecture.rank)
    weights = [matrix.requires_grad_() for matrix in (*adapters.downs, *adapters.ups)]
    blocks = adapters.beside(blocks_of(backbone))
    orders = (torch.randperm(len(samples)) for _ in range(architecture.epochs))
    batches = [rows for order in orders for rows in order.split(_BATCH)]
    optimizer = torch.optim.Adam(weights, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, architecture.lr, len(batches) + 1, pct_start=0.15, cycle_momentum=False
    )
    for rows in track(batches, "Training adapters"):
        features = backbone.encode(backbone.embed(images.take(rows)), blocks)
        optimizer.zero_grad()
        loss_of(features, rows).backward()
        optimizer.step()
        schedule.step()
    if not all(matrix.isfinite().all() for matrix in weights):
        raise TceemError("Training the adapters diverged. Lower their rate, as in adapter:lr=1e-4.")
    return Adapters(
        [down.detach() for down in adapters.downs], [up.detach() for up in adapters.ups]
    )


class _ClassMeanLoss:
    """Cross-entropy over the cosines to the class means of the `frozen` features, (n, d).

    Alone, that drives the features away from the statistics, and a task's own images become
    unfamiliar. Two squared distances, in units of the variance within a class, hold them there.
    """

    def __init__(self, frozen: Tensor, labels: Tensor) -> None:
        classes, self.targets = labels.unique(return_inverse=True)
        self.frozen, self.centre = frozen, frozen.mean(0)
        means, scatter = [], 0.0
        for label in classes:
            own = frozen[labels == label]
            means.append(own.mean(0))
            scatter += float(own.sub_(means[-1]).norm().square())
        self.means, self.variance = torch.stack(means), max(scatter / len(frozen), 1e-12)
        self.directions = F.normalize(self.means - self.centre)

    def __call__(self, features: Tensor, rows: Tensor) -> Tensor:
        """For the adapted `features` of the samples at the positions `rows`."""
        targets = self.targets[rows]
        # Not a matrix product, which would round differently on each number of threads.
        cosines = (F.normalize(features - self.centre)[:, None] * self.directions).sum(2)
        from_self = (features - self.frozen[rows]).square().sum(1)
        from_mean = (features - self.means[targets]).square().sum(1)
        distances = (_TO_SELF * from_self + _TO_MEAN * from_mean).mean() / self.variance
        return F.cross_entropy(_SCALE * cosines, targets) + distances
