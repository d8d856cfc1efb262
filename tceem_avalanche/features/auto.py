from collections.abc import Sequence

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.oriented import SecondOrder
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.features.pretrained import Timm, backbone_among
from tceem_avalanche.formats.images.image_format import SMALL_IMAGE


def input_kind(shape: tuple[int, ...]) -> str:
    """Whether one input of this shape is a "vector", a "small image" or a "photo"."""
    is_image = len(shape) == 2 or (len(shape) == 3 and shape[0] in (1, 3))
    if not is_image or min(shape[-2:]) < 8:
        return "vector"
    if max(shape[-2:]) <= SMALL_IMAGE:
        return "small image"
    # A few long rows are rather the channels of a signal.
    return "photo" if min(shape[-2:]) >= 32 else "vector"


class Auto(Features):
    """Follows the input: pixels for vectors, oriented2 up to 64 px, DINOv2-small for photos.

    If the expert stands on a frozen timm model, these features are that model's.
    """

    def borrowing(self, known: Sequence[Features]) -> Features:
        return backbone_among(known) or self

    def prepare(self, samples: Samples) -> Features:
        choices = {"vector": Pixels, "small image": SecondOrder, "photo": Timm}
        return choices[input_kind(samples.first.shape)]().prepare(samples)
