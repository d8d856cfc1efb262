"""A run's answer for each test sample."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from avalanche.evaluation import PluginMetric
from torch import Tensor

from tceem_avalanche.evaluation.outcomes import Outcome
from tceem_avalanche.files import printable
from tceem_avalanche.formats.images.image_format import ImageFiles
from tceem_avalanche.streams.stream import Stream


class Answers(PluginMetric[None]):
    """Keeps the class that the latest evaluation gave each sample. It emits no value."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self._by_test_set: list[list[Tensor]] = []

    def result(self) -> None:
        return None

    def before_eval(self, strategy: Any) -> None:
        self.reset()

    def before_eval_exp(self, strategy: Any) -> None:
        self._by_test_set.append([])

    def after_eval_iteration(self, strategy: Any) -> None:
        self._by_test_set[-1].append(strategy.mb_output.argmax(1).cpu())

    def table(self, stream: Stream, outcomes: list[Outcome]) -> pd.DataFrame:
        """A row for each test sample of `stream`. `outcomes` are those of the same evaluation."""
        parts = []
        for (name, source), outcome, answers in zip(
            stream.test.items(), outcomes, self._by_test_set, strict=True
        ):
            columns = {"test_set": printable(name), "row": np.arange(len(source))}
            if isinstance(source.inputs, ImageFiles):
                columns["file"] = [printable(str(entry.path)) for entry in source.inputs.entries]
            columns["label"] = _names(stream, outcome.arrays["labels"].tolist())
            columns["prediction"] = _names(stream, torch.cat(answers).tolist())
            columns["confidence"] = outcome.arrays["confidence"]
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)


def _names(stream: Stream, numbers: list[int]) -> list[str]:
    """A user's model may have more outputs than the stream has classes."""
    names = dict(enumerate(map(printable, stream.classes)))
    return [names.get(number, f"output {number}") for number in numbers]
