"""Streams of experiences, as ordinary Avalanche benchmarks."""

from tceem_avalanche.streams.catalogue import STREAMS, make_stream

__all__ = ["STREAMS", "make_stream"]
