"""The view of the data that selectors get."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import CHUNK, Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.modules import logits_of
from tceem_avalanche.features.base import Features
from tceem_avalanche.selectors.tokens import block_tokens


class View(Samples):
    """Samples as one extractor and the frozen experts see them.

    A view lasts for one fit or one pass of prediction. Scores and logits are remembered for that
    long only, so they cannot outlive a change to the model that gave them. The exception is a test
    set that keeps `answers`, since nobody can change the models that answer it.
    """

    #: The task of these inputs. Only a selector that needs "task labels" is told.
    true_task: int | None = None
    #: When fitting: the class number of each output of the task's expert.
    expert_classes: Tensor | None = None

    def __init__(
        self, samples: Samples, extractor: Features | None = None, experts: Sequence[nn.Module] = ()
    ) -> None:
        vars(self).update(vars(samples))
        self.extractor, self.experts = extractor, experts
        self._answers: dict[Hashable, Any] = {}

    @property
    def features(self) -> Tensor:
        """Feature vectors, (n, d). Other selectors share them, so do not change them in place."""
        if (extractor := self.extractor) is None:
            raise TceemError("This selector reads features: set its uses_features to True.")
        return self._remembered(extractor, lambda: self.features_of(extractor))

    def tokens(self, block: int) -> Tensor:
        """The output of the backbone's `block`, (n, tokens, width), with the class token first."""
        compute = partial(block_tokens, self.extractor, self, block)
        return self._remembered(self.extractor, compute, ("tokens", block))

    @property
    def logits(self) -> Tensor:
        """The outputs of the task's own expert: one per class, then any extra ones."""
        return self.logits_of(self.experts[-1])

    def logits_of(self, expert: nn.Module) -> Tensor:
        return self._answer(partial(logits_of, expert), "logits", expert)

    def scores_of(self, method: Callable[[Self], Any]) -> Any:
        """`method(samples)` for a method of a fitted model, called on `CHUNK` rows at a time."""
        model, function = method.__self__, method.__func__  # type: ignore[attr-defined]

        def score(view: Any) -> Any:
            parts = [method(part) for part in view.chunks(CHUNK)]
            return None if parts[0] is None else torch.cat([torch.as_tensor(p) for p in parts])

        return self._answer(score, function, model, *self.experts)

    def using(self, extractor: Features | None, experts: Sequence[nn.Module]) -> Self:
        """The same pass, with `features` from `extractor` and `logits` from the last expert."""
        view = copy.copy(self)
        view.extractor, view.experts = extractor, experts
        return view

    def split(self) -> tuple[Self, Self]:
        rest, held_out = super().split()
        return rest, type(self)(held_out, self.extractor, self.experts)

    def subset(self, rows: Tensor, loaded: Tensor | None = None) -> Self:
        part = super().subset(rows, loaded)
        part._answers = {}
        return part

    def _answer(self, compute: Callable[[Self], Any], question: Any, *models: object) -> Any:
        """What `compute` gives for these inputs, which depends on the `models` alone.

        Within one pass, the first of them and the `question` tell an answer from all others.
        """
        if self.answers is None or self._whole is None:
            return self._remembered(models[0], partial(compute, self), question)

        def for_rows(positions: Tensor) -> Any:
            return compute(self if len(positions) == len(self) else self.subset(positions))

        whole, rows = self._whole
        key = whole.key, self.true_task, question, *map(Identity, models)
        return self._remembered(
            models[0], partial(self.answers.of, key, rows, len(whole), for_rows), question
        )

    def _remembered(self, owner: object, compute: Callable[[], Any], question: Any = None) -> Any:
        if (key := (id(owner), question)) not in self._answers:
            self._answers[key] = compute(), owner  # held, so that no other object takes its id
        return self._answers[key][0]
