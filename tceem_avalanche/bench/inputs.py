"""The inputs on which a baseline trains. Only the first experience's statistics shape them."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.base import Features
from tceem_avalanche.formats.input_format import is_table
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import mapped, steady


@dataclass
class Inputs:
    """A stream, on its way from the user's data to what the network reads."""

    stream: Stream
    device: str
    cache: Cache
    #: The extractors that it has passed through.
    used: list[Any] = field(default_factory=list)

    @property
    def first(self) -> Samples:
        return next(iter(self.stream.train.values())).samples(self.device, self.cache)

    @property
    def _reference(self) -> Any:
        return next(iter(self.stream.train.values())).inputs

    def extract(self, features: Features) -> None:
        self.used.append(features)
        self.stream = steady(self.stream).with_inputs(
            lambda source: source.samples(self.device, self.cache).features_of(features).cpu()
        )

    def rescale(self) -> None:
        """Features of unit length are too small for a network's usual initialisation and rates."""
        centre = self._reference.mean(0)
        scale = float((self._reference - centre).std()) or 1.0
        self.stream = mapped(self.stream, lambda inputs: (inputs - centre) / scale)

    def standardise_table(self) -> None:
        """Each column in its own deviations from its mean, which also fills the missing cells."""
        if not is_table(next(iter(self.stream.train.values())).preprocessing):
            return
        table = self._reference.double()
        centre = table.nanmean(0).nan_to_num()
        spread = (table - centre).square().nanmean(0).sqrt()
        # A column that has not varied yet is measured against its own size.
        spread = spread.where(spread > 0, centre.abs().clamp(min=1))
        self.stream = mapped(
            self.stream, lambda rows: ((rows - centre) / spread).float().nan_to_num()
        )

    def remove_background(self) -> None:
        """On pixels that all lie far from 0, Adam switches a perceptron's units off for good."""
        sources = [*self.stream.train.values(), *self.stream.test.values()]
        if not all(isinstance(source.inputs, Tensor) for source in sources):
            return
        pixels = self._reference[:: -(-len(self._reference) // 1000)].float()
        if pixels.ndim > 2 and abs(level := pixels.median()) > pixels.std():
            self.stream = mapped(self.stream, lambda inputs: inputs - level)
