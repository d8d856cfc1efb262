"""Streams of experiences, as ordinary Avalanche benchmarks."""

from tceem_avalanche.streams.catalogue import STREAMS, make_stream
from tceem_avalanche.streams.loading import BatchedLoading

__all__ = ["STREAMS", "BatchedLoading", "make_stream"]
