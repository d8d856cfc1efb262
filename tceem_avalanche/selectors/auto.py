import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.selectors.subspace import Subspace
from tceem_avalanche.selectors.view import View

#: More rows of a table than this tell no more about which ones are usual.
_TABLE_ROWS = 6000


def is_columns(extractor: object, shape: tuple[int, ...]) -> bool:
    """Whether the features of inputs of this shape are a table's columns, each in its own unit."""
    return type(extractor) is Pixels and len(shape) <= 1


class AutoSelector(Subspace):
    """The default: `subspace`, which on a table measures each column by its own deviation.

    Where the features do not suit the inputs, the `activations` selector takes its place.
    """

    may_give_way = True
    #: One over each column's deviation, if the features are a table's columns.
    scales: Tensor | None = None
    rough_score = Subspace.rough_score

    def fit(self, samples: View) -> None:
        if is_columns(samples.extractor, samples.shape):
            samples = samples.at_most(_TABLE_ROWS)
            columns, self.shortlist = samples.features, False
            # A constant column has no deviation, so a tenth of its value stands in.
            is_constant = (columns == columns[0]).all(0)
            spread = columns.std(0, correction=0).where(~is_constant, columns[0].abs() / 10)
            self.scales = torch.where(spread > 0, 1 / spread, 0)
        super().fit(self._scaled(samples, samples.labels))

    def class_scores(self, samples: View) -> Tensor:
        return super().class_scores(self._scaled(samples))

    def _scaled(self, samples: View, labels: Tensor | None = None) -> View:
        if self.scales is None:
            return samples
        # A column that was always 0 has no unit. Any other value counts as a few deviations.
        scaled = (samples.features * self.scales).where(
            self.scales > 0, 4 * samples.features.sign()
        )
        return View(Samples(scaled, labels), Pixels())
