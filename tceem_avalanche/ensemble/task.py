"""The record of one task."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from tceem_avalanche.ensemble.calibration import Calibration
from tceem_avalanche.ensemble.missing import Filler
from tceem_avalanche.ensemble.sketch import Sketch
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.readout import Statistics
from tceem_avalanche.readout.histograms import Histograms
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.state import Component


@dataclass(frozen=True, eq=False)
class Fallback(Component):
    """An in-domain model on the expert's activations, and whether the features have failed."""

    in_domain: InDomainModel
    calibration: Calibration
    is_needed: bool


@dataclass(frozen=True, eq=False)
class Task(Component):
    """All that was learned from one experience. A topped-up domain has several, of one name."""

    name: str
    size: int
    expert: nn.Module
    #: How to build the expert again; None for the caller's own class.
    architecture: Architecture | None
    #: The ensemble's class number for each output of the expert. Any further `outputs` are extra.
    classes: Tensor
    outputs: int
    #: The classes of the training samples: the columns of the selector's class scores.
    seen: Tensor
    #: How many samples each of those had, or their summed weights.
    class_counts: Tensor
    #: What the selector sees of an input; None if it reads no features.
    extractor: Features | None
    #: None under a selector that pools over tasks.
    in_domain: InDomainModel | None
    calibration: Calibration
    #: What merging draws stand-in inputs from: the `statistics`, if the expert reads the features.
    sketches: list[Sketch | Statistics]
    #: Which of its domain's records this is, from 1.
    number: int = 1
    #: Whether its classes count as equally likely, whatever their counts.
    is_balanced: bool = False
    #: Whether the expert was trained elsewhere. It then decides among its classes.
    is_adopted: bool = False
    #: On so many samples that were held out, the record alone had this accuracy.
    held_out: int = 0
    held_out_accuracy: float | None = None
    #: The expert's share of the default's mean, if known. Otherwise it is one of the opinions.
    expert_share: float | None = None
    #: Of the mean of the other opinions, which is often less sure than it is right.
    temperature: float = 1.0
    #: For the readout: a domain's name, its columns among `seen`, and the statistics of its
    #: features. A merged task has several. Without any, no readout is derived.
    statistics: tuple[tuple[str, Tensor, Statistics], ...] = ()
    #: Under the default selector, for an expert of the caller's own class.
    fallback: Fallback | None = None
    #: For the architecture's backbone, which answers with the mean of all records' adapters. A
    #: merged task keeps those of its parts.
    adapters: tuple[Adapters, ...] = ()
    #: For a table: the `preprocessing` of its own rows, and their histograms, which route.
    table: dict[str, Any] | None = None
    histograms: tuple[Histograms, ...] = ()
    #: For a table: what fills its empty cells. A merged task has one for each part.
    fillers: tuple[Filler, ...] = ()
    #: False in a file of format 1 or 2, whose tiny classes were not blurred.
    is_concealed: bool = True
    #: Other names that this task answers for: those merged into it.
    merged: tuple[str, ...] = ()
    #: Digests of the experiences that it stands for, by which their test sets are recognised.
    origins: tuple[str, ...] = ()
    #: From `learn`: what tells whether data that is meant to be new was learned from.
    tallies: tuple[Tensor, ...] = ()
