"""The options of learning, which are checked without torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.training import Training
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.options import Count


@dataclass(frozen=True)
class LearnOptions(ColumnRoles):
    """The keyword arguments of `learn`, which documents them."""

    domain: str | None = None
    replace: bool = False
    selector: str | None = None
    expert: str | Callable[..., Any] = Training().expert
    checkpoint: Path | None = None
    classes: list[str] | None = None
    epochs: Count | None = None
    backbone: str | None = None
    size: Count | None = None
    pad: bool | None = None
    skip_if_accuracy: float | None = None
    skip_if_shift: float | None = None
    max_experts: Count | None = None
    balanced: bool = False
    seed: int = 0
    device: str | None = None

    def __post_init__(self) -> None:
        if self.classes and not self.checkpoint:
            raise TceemError("--classes names a checkpoint's outputs. Give --checkpoint with it.")
        if self.replace and (self.skip_if_accuracy, self.skip_if_shift) != (None, None):
            raise TceemError("--replace always trains. Leave out the --skip-if options.")
