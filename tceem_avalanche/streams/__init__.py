"""Streams of experiences, as ordinary Avalanche benchmarks."""

from tceem_avalanche.streams.catalogue import make_stream
from tceem_avalanche.streams.loading import BatchedLoading

__all__ = ["BatchedLoading", "make_stream"]
