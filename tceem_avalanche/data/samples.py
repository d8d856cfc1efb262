"""Some inputs with their labels, and a memo of their features."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol, Self, cast

import torch
from torch import Tensor

from tceem_avalanche.data.answers import KeptAnswers
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.concealing import thinned
from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.errors import NoLabelsError, TceemError
from tceem_avalanche.progress import track

CHUNK = 1024
HELD_OUT_SHARE = 0.2
HELD_OUT_LIMIT = 1000
#: The numbers in one batch of inputs, which bounds its memory.
BATCH_VALUES = 2**22


class LazyInputs:
    """Inputs that are read when they are asked for, such as image files."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, rows: list[int]) -> Tensor:
        """The inputs at these positions, as one batch."""
        raise NotImplementedError

    def read_all(self, batches: list[list[int]]) -> Iterable[Tensor]:
        return map(self.read, batches)

    def known_statistics(self, rows: Tensor) -> Tensor | None:
        """The `image_statistics` at these positions, if earlier reading has left them all."""
        return None

    @property
    def fingerprint(self) -> str:
        """Tells other data apart. Only the inputs of a stream need it."""
        raise NotImplementedError

    @property
    def digest(self) -> str:
        """Equal only for inputs that read exactly the same."""
        return self.fingerprint


class Extractor(Protocol):
    """What the memo needs of a `Features`."""

    bulky: bool

    @property
    def key(self) -> Hashable: ...

    @property
    def lasting_name(self) -> str | None: ...

    def read(self, samples: Any) -> Tensor: ...


class Samples:
    """Inputs, and their features, each computed once.

    Parameters
    ----------
    inputs : a tensor (n, ...), or inputs that are read in batches.
    labels : class numbers (n,), when fitting.
    device : where batches are delivered; by default where `inputs` are.
    cache, key : where features are kept beyond this object's life, and what names the inputs there.
    digest : gives a digest of the inputs, under which the cache may keep features on disk.
    held_out : other samples of the same task, which `split` then returns.
    groups : a number per sample. Those with equal numbers stay on one side of a split.
    weights : how much each sample counts in training, (n,), if not all alike.
    """

    #: Where fitted models' answers about them are kept, if anywhere.
    answers: KeptAnswers | None = None
    #: If they are rows of a table: its `preprocessing`, which says what each column is.
    table: dict[str, Any] | None = None
    #: If their empty cells have been filled: the same rows before that.
    _unfilled: Samples | None = None

    def __init__(
        self,
        inputs: Tensor | LazyInputs,
        labels: Tensor | None = None,
        *,
        device: torch.device | str | None = None,
        cache: Cache | None = None,
        key: Hashable = None,
        digest: Callable[[], str] | None = None,
        held_out: Samples | None = None,
        groups: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> None:
        self.device = torch.device(device or getattr(inputs, "device", "cpu"))
        self.held_out, self.groups = held_out, groups
        self.weights = None if weights is None else weights.to(self.device)
        self._labels = None if labels is None else labels.to(self.device)
        self._cache, self.key, self._digest = cache, key, digest
        self._memo: dict[Hashable, Any] = {}
        #: The samples are the `_rows` of `_inputs`, or all of them.
        self._inputs = inputs
        self._rows: Tensor | None = None
        #: For a subset: the samples that have its features, and its positions among them.
        self._whole: tuple[Samples, Tensor] | None = None

    def __len__(self) -> int:
        return len(self._inputs if self._rows is None else self._rows)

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
    def whole(self) -> Samples:
        """The samples that hold the features of these: themselves, or what they are a subset of."""
        return self if self._whole is None else self._whole[0]

    @property
    def is_in_memory(self) -> bool:
        """Whether the inputs are a tensor that is used on the CPU."""
        return isinstance(self._inputs, Tensor) and self.device.type == "cpu"

    @property
    def first(self) -> Tensor:
        """One input, to tell shape and type by."""
        return self.take(torch.tensor([0]))[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input; -1 where it differs from batch to batch, as with padded sequences."""
        if isinstance(self._inputs, Tensor):
            return tuple(self._inputs.shape[1:])
        return getattr(self._inputs, "padded_shape", None) or tuple(self.first.shape)

    @property
    def inputs(self) -> Tensor:
        """All raw inputs at once. Prefer `batches` unless they are few."""
        if isinstance(self._inputs, Tensor) and self._rows is None:
            return self._inputs.to(self.device)
        return self.map(lambda batch: batch)

    @property
    def image_statistics(self) -> Tensor:
        """The brightness, contrast and roughness of each image, (n, 3)."""
        if isinstance(self._inputs, Tensor):
            return self.map(image_statistics)
        known = self._inputs.known_statistics(self._positions)
        return self.map(image_statistics) if known is None else known.to(self.device)

    @property
    def _positions(self) -> Tensor:
        return torch.arange(len(self)) if self._rows is None else self._rows

    def take(self, rows: Tensor) -> Tensor:
        """The raw inputs at the positions `rows`, on the device."""
        rows = rows if self._rows is None else self._rows[rows]
        if isinstance(self._inputs, Tensor):
            return self._inputs[rows].to(self.device)
        return self._inputs.read(rows.tolist()).to(self.device)

    def batches(self, size: int | None = None) -> Iterator[Tensor]:
        """The raw inputs in order, `size` at a time, on the device."""
        if torch.compiler.is_exporting():  # the graph takes one batch, of any length
            yield self._inputs  # type: ignore[misc]
            return
        size = size or max(1, min(CHUNK, BATCH_VALUES // self.first.numel()))
        parts = self._positions.split(size)
        if isinstance(inputs := self._inputs, Tensor):
            whole = self._rows is None
            read: Iterable[Tensor] = inputs.split(size) if whole else (inputs[p] for p in parts)
            is_long = len(parts) > 200
        else:
            read, is_long = inputs.read_all([part.tolist() for part in parts]), len(parts) > 4
        for batch in track(read, "Reading inputs", len(parts)) if is_long else read:
            yield batch.to(self.device)

    def map(self, function: Callable[[Tensor], Tensor], size: int | None = None) -> Tensor:
        """`function` of each batch of `size`, joined without holding the results twice."""
        parts = map(function, self.batches(size))
        first = next(parts)
        if torch.compiler.is_exporting() or len(first) == len(self):
            return first
        result, done = first.new_empty((len(self), *first.shape[1:])), len(first)
        result[:done] = first
        for part in parts:
            result[done : done + len(part)] = part
            done += len(part)
        return result

    def features_of(self, extractor: Extractor) -> Tensor:
        """What `extractor` gives for these inputs, (n, d). It is computed once."""
        if self._whole is None or extractor.bulky:
            name = partial(self._lasting_name, extractor)
            return self.once(extractor.key, lambda: extractor.read(self), name)
        whole, rows = self._whole
        return whole.features_of(extractor)[rows]

    def _lasting_name(self, extractor: Extractor) -> str | None:
        name = extractor.lasting_name
        if not (name and self._digest):
            return None
        return hashlib.sha256(f"{name} {self._digest()}".encode()).hexdigest()

    @property
    def as_given(self) -> Samples:
        """The samples with NaN in any empty cell that has been filled."""
        return self if self._unfilled is None else self._unfilled

    def with_inputs(self, inputs: Tensor, unfilled: Samples | None = None) -> Samples:
        """These labels with other `inputs`, which may be those of `unfilled` with no gaps."""
        twin = Samples(
            inputs, self._labels, held_out=self.held_out, groups=self.groups, weights=self.weights
        )
        twin.table, twin._unfilled = self.table, unfilled
        return twin

    def columns(self, positions: Tensor) -> Samples:
        """These rows of a table, with the columns at `positions`."""
        unfilled = None if self._unfilled is None else self._unfilled.columns(positions)
        return self.with_inputs(self.inputs[:, positions], unfilled)

    def with_features(self, extractor: Extractor, features: Tensor) -> Self:
        """These samples, for which `extractor` is taken to give `features`."""
        twin = copy.copy(self)
        twin._cache, twin._whole, twin._memo = None, None, {extractor.key: features}
        twin.answers = None
        return twin

    @property
    def is_test_set(self) -> bool:
        """Whether they belong to unlabelled inputs whose features a cache keeps for next time."""
        return self.whole._cache is not None and self.whole._labels is None

    def spare[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which is kept under `key` only while a cache has room left."""
        if self._cache is None:
            return compute()
        return self._cache.get((self.key, self.device, key), compute, is_spare=True)

    def once[T](
        self, key: Hashable, compute: Callable[[], T], name: Callable[[], str | None] | None = None
    ) -> T:
        """The result of `compute`, which is called once for these inputs and this key."""
        if self._cache is not None:
            return self._cache.get((self.key, self.device, key), compute, name)
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def split(self) -> tuple[Self, Self]:
        """A part to fit on, which has every class, and a held-out part, which may be empty."""
        if self.held_out is not None:
            return self, cast(Self, self.held_out)
        share = min(HELD_OUT_SHARE, HELD_OUT_LIMIT / len(self))
        rest, held = stratified_split(self.labels.cpu(), share, len(self), self.groups)
        if not len(held):  # such as a domain that is one subject, whose new inputs are that one's
            rest, held = stratified_split(self.labels.cpu(), share, len(self))
        return self.subset(rest), self.subset(held)

    def subset(self, rows: Tensor, loaded: Tensor | None = None) -> Self:
        """The samples at the positions `rows`. Their features are taken from the whole.

        `loaded` are their raw inputs, if the caller has read them already.
        """
        part, rows = copy.copy(self), rows.cpu()
        part._rows = rows if self._rows is None else self._rows[rows]
        if loaded is not None:
            part._inputs, part._rows = loaded, None
        part._whole = (
            (self, rows) if self._whole is None else (self._whole[0], self._whole[1][rows])
        )
        part._labels = None if self._labels is None else self._labels[rows]
        part.groups = None if self.groups is None else self.groups[rows]
        part.weights = None if self.weights is None else self.weights[rows]
        part._unfilled = None if self._unfilled is None else self._unfilled.subset(rows)
        part._cache, part._memo, part.held_out = None, {}, None
        return part

    def detached(self) -> Self:
        """The same samples. If they are a subset, they now compute their own features alone."""
        part = copy.copy(self)
        part._whole = None
        return part

    def alone(self) -> Self:
        """The same samples, for another thread: they share no cache or memo with these."""
        twin = self.detached()
        twin._cache, twin._memo = None, {}
        twin.held_out = None if self.held_out is None else self.held_out.alone()
        return twin

    def at_most(self, count: int) -> Self:
        """About `count` of the samples at the most, in order. Only the large classes lose any."""
        return self if len(self) <= count else self.subset(thinned(self.labels, count))

    def chunks(self, size: int) -> Iterator[Self]:
        """Subsets of `size` samples, in order."""
        if torch.compiler.is_exporting() or len(self) <= size:
            yield self
        else:
            yield from map(self.subset, torch.arange(len(self)).split(size))

    def apart(self, size: int) -> Iterator[Samples]:
        """Parts of up to `size`, which hold only their own features unless those are known."""
        if self._memo or any(x is not None for x in (self._cache, self._whole, self._unfilled)):
            return self.chunks(size)
        return map(Samples, self.batches(min(size, max(1, 8 * BATCH_VALUES // self.first.numel()))))

    def unlabelled(self) -> Self:
        view = copy.copy(self)
        view._labels = view.held_out = view.groups = view.weights = None
        return view


def require_finite(inputs: Tensor) -> Tensor:
    # The sum is finite if every value is, and costs far less than a mask.
    if not (inputs.sum().isfinite() or inputs.isfinite().all()):
        raise TceemError("The inputs hold NaN or infinite values. Replace or remove them.")
    return inputs
