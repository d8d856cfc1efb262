"""The view of the data that selectors get."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Subset

from tceem_avalanche.data.cache import Cache, Identity
from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.errors import NoLabelsError, TceemError
from tceem_avalanche.progress import track

if TYPE_CHECKING:
    from tceem_avalanche.features.base import Features

T = TypeVar("T")

CHUNK = 1024
HELD_OUT_SHARE = 0.2
HELD_OUT_LIMIT = 1000
#: The numbers in one batch of inputs, which bounds its memory.
BATCH_VALUES = 2**22


class Samples:
    """Some inputs, and whatever is asked of them, computed once.

    Parameters
    ----------
    inputs : a tensor (n, ...), or a dataset of single inputs that is read in batches.
    labels : class numbers (n,), when fitting.
    cache, key : where features are kept, and what names these inputs there.
    held_out : other samples of the same task, which `split` then returns.
    workers : loader processes for a dataset.
    """

    def __init__(
        self,
        inputs: Tensor | Dataset[Tensor],
        labels: Tensor | None = None,
        *,
        device: torch.device | str | None = None,
        cache: Cache | None = None,
        key: Hashable = None,
        held_out: "Samples | None" = None,
        groups: Tensor | None = None,
        workers: int = 0,
    ) -> None:
        self.device = torch.device(device or getattr(inputs, "device", "cpu"))
        self.held_out, self.groups = held_out, groups
        #: The task of these inputs. Only a selector that needs "task labels" is told.
        self.true_task: int | None = None
        #: When fitting: the class number of each output of the task's expert.
        self.expert_classes: Tensor | None = None
        self._inputs: Any = inputs
        self._labels = None if labels is None else labels.to(self.device)
        self._cache = cache or Cache(math.inf)
        self._key = key
        self._workers = workers
        self._whole: Samples | None = None
        self._rows: Tensor | slice = slice(None)
        self.is_batch = False
        self.extractor: Features | None = None
        #: The frozen experts in task order, for `logits_of`.
        self.experts: Sequence[nn.Module] = ()

    def __len__(self) -> int:
        return len(self._inputs) if self._inputs is not None else len(self._rows)  # type: ignore[arg-type]

    @property
    def labels(self) -> Tensor:
        """Class numbers, (n,). There are none at prediction."""
        if self._labels is None:
            raise NoLabelsError("Samples carry no labels at prediction; keep what you need in fit.")
        return self._labels

    @property
    def classes(self) -> Tensor:
        """The task's class numbers in ascending order, the order of `class_scores`."""
        return self.labels.unique()

    @property
    def features(self) -> Tensor:
        """Feature vectors, (n, d). Other selectors share them, so do not change them in place."""
        if self.extractor is None:
            raise TceemError("This selector reads features: set its uses_features to True.")
        return self.features_of(self.extractor)

    @property
    def logits(self) -> Tensor:
        """The outputs of the task's own expert: one per class, then any extra ones."""
        return self.logits_of(self.experts[-1])

    @property
    def first(self) -> Tensor:
        """One input, to tell shape and type by."""
        return self._source(torch.tensor([0]))[0].to(self.device)

    @property
    def inputs(self) -> Tensor:
        """All raw inputs at once. Prefer `batches` unless they are few."""
        return torch.cat(list(self.batches(CHUNK)))

    @property
    def in_memory(self) -> Tensor | None:
        """The raw inputs, if they are one tensor already."""
        return self._inputs if isinstance(self._inputs, Tensor) else None

    def batches(self, size: int | None = None) -> Iterator[Tensor]:
        """The raw inputs in order, `size` at a time, on the device."""
        size = size or max(1, min(CHUNK, BATCH_VALUES // self.first.numel()))
        source = self._source()
        if isinstance(source, Tensor):
            parts = source.split(size)
            for batch in track(parts, "Reading inputs") if len(parts) > 200 else parts:
                yield batch.to(self.device)
            return
        workers = self._workers if len(self) > 4 * size else 0
        # A generator of its own, so that reading uses none of the caller's random numbers.
        loader = DataLoader(source, size, num_workers=workers, generator=torch.Generator())
        for batch in track(loader, "Reading inputs") if len(loader) > 4 else loader:
            yield require_finite(batch).to(self.device)

    def features_of(self, extractor: "Features") -> Tensor:
        if self._whole is not None and not extractor.bulky:
            return self._whole.features_of(extractor)[self._rows]
        return self.once(extractor.key, lambda: extractor.read(self))

    def logits_of(self, expert: nn.Module) -> Tensor:
        @torch.no_grad()
        def run() -> Tensor:
            if hasattr(type(expert), "read_samples"):
                return expert.read_samples(self)  # type: ignore[operator]
            return torch.cat([expert(batch) for batch in self.batches()]).float()

        return self.once(Identity(expert), run)

    def scores_of(self, method: Callable[["Samples"], Any]) -> Any:
        """`method(samples)` for a method of a fitted model, called on `CHUNK` rows at a time."""
        owner, function = method.__self__, method.__func__  # type: ignore[attr-defined]
        key = Identity(owner), function, *map(Identity, self.experts[-1:])
        if self.is_batch and self._whole is not None:
            scores = self._whole.using(self.extractor, self.experts).scores_of(method)
            return None if scores is None else scores[self._rows]

        def score() -> Any:
            parts = [method(part) for part in self.chunks(CHUNK)]
            return None if parts[0] is None else torch.cat([torch.as_tensor(p) for p in parts])

        return self.once(key, score)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which is called once for these inputs and this key."""
        return self._cache.get((self._key, self.device, key), compute)

    def split(self) -> tuple["Samples", "Samples"]:
        """A part to fit on, which has every class, and a held-out part, which may be empty."""
        if self.held_out is not None:
            return self, self.held_out.using(self.extractor, self.experts)
        share = min(HELD_OUT_SHARE, HELD_OUT_LIMIT / len(self))
        rest, held = stratified_split(self.labels.cpu(), share, len(self), self.groups)
        return self.subset(rest), self.subset(held)

    def subset(self, rows: Tensor) -> "Samples":
        """The samples at the positions `rows`. Their features are taken from the whole."""
        part = copy.copy(self)
        part._whole, part._rows, part._inputs = self, rows.cpu(), None
        part._labels = None if self._labels is None else self._labels[rows]
        part.groups = None if self.groups is None else self.groups[part._rows]
        part._cache, part.held_out, part.is_batch = Cache(math.inf), None, False
        return part

    def batch(self, inputs: Tensor, start: int) -> "Samples":
        """The already loaded rows from `start` on, which share the whole's features and scores."""
        part = Samples(inputs, device=self.device)
        part._whole, part._rows, part.is_batch = self, slice(start, start + len(inputs)), True
        return part

    def chunks(self, size: int) -> Iterator["Samples"]:
        if len(self) <= size:
            yield self
        else:
            yield from map(self.subset, torch.arange(len(self)).split(size))

    def using(self, extractor: "Features | None", experts: Sequence[nn.Module]) -> "Samples":
        """These samples, with `features` from `extractor` and `logits` from the last expert."""
        view = copy.copy(self)
        view.extractor, view.experts = extractor, experts
        return view

    def unlabelled(self) -> "Samples":
        view = copy.copy(self)
        view._labels = view.held_out = None
        return view

    def _source(self, rows: Tensor | None = None) -> Any:
        if self._inputs is None:
            assert self._whole is not None and isinstance(self._rows, Tensor)
            return self._whole._source(self._rows if rows is None else self._rows[rows])
        if rows is None:
            return self._inputs
        is_tensor = isinstance(self._inputs, Tensor)
        return self._inputs[rows] if is_tensor else Subset(self._inputs, rows.tolist())


def require_finite(inputs: Tensor) -> Tensor:
    # The sum is finite if every value is, and costs far less than a mask.
    if not (inputs.sum().isfinite() or inputs.isfinite().all()):
        raise TceemError("The inputs hold NaN or infinite values. Replace or remove them.")
    return inputs
