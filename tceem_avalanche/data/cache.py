"""Work that is done once and used many times."""

import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tceem_avalanche.data.disk_cache import DiskCache
from tceem_avalanche.state import nbytes

#: So many of the latest results may be in use at once, as a test set's features and its tokens.
_IN_HAND = 2


class Identity:
    """A key for one particular object, which does not keep the object alive."""

    def __init__(self, value: object) -> None:
        self._reference = weakref.ref(value)
        self._hash = id(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        value = self._reference()
        return isinstance(other, Identity) and value is not None and value is other._reference()


@dataclass(eq=False)
class _Work:
    """One computation: its own time, and the cached work that it used."""

    seconds: float = 0.0
    used: set[_Work] = field(default_factory=set)
    #: What it is called on disk.
    name: str = ""
    is_on_disk: bool = False
    #: The number of the latest run that used it.
    run: int = 0


class Cache:
    """Keeps results up to `max_bytes`, dropping those used longest ago.

    The newest result always stays. So that a long stream passes the backbone once, features that
    the disk does not have go last, and never just to make room for the results in use.

    It also keeps accounts, so that runs which share a cache can each report their whole cost:
    `saved_seconds` is the time of the work that the current run took over from earlier ones.
    Work from the `disk` counts as it did when it was done, and the disk's own time is taken off.
    """

    #: Set only where no user's code can see a test batch, or change a fitted selector in place.
    is_sealed = False

    def __init__(self, max_bytes: float = 2**31, disk: DiskCache | None = None) -> None:
        self.max_bytes, self.disk = max_bytes, disk
        self.saved_seconds = 0.0
        self._entries: OrderedDict[Hashable, tuple[Any, int, _Work]] = OrderedDict()
        self._bytes = 0
        self._paid: set[_Work] = set()
        self._running: list[_Work] = []
        self._named: dict[str, _Work] = {}
        self._run = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.max_bytes,)  # a checkpoint or a copy starts empty

    def start_run(self) -> None:
        self.saved_seconds = 0.0
        self._paid = set()
        self._run += 1

    def get[T](
        self,
        key: Hashable,
        compute: Callable[[], T],
        name: Callable[[], str | None] | None = None,
        is_spare: bool = False,
    ) -> T:
        """A result that `name` can name for any process, a tensor, is also kept on disk.

        One that `is_spare` takes only room that is left over, and is the first to go.
        """
        if key in self._entries:
            self._entries.move_to_end(key, last=not is_spare)
            value, _, work = self._entries[key]
            self._charge(work)
        else:
            with self._unpaid():
                lasting = name() if name and self.disk else None
            value, work = self._lasting(lasting, compute) if lasting else self._timed(compute)
            self._store(key, value, work, is_spare)
        work.run = self._run
        if self._running:
            self._running[-1].used.add(work)
        return value

    def _timed[T](self, compute: Callable[[], T]) -> tuple[T, _Work]:
        work, start = _Work(), time.perf_counter()
        self._running.append(work)
        try:
            value = compute()
        finally:
            self._running.pop()
        elapsed = time.perf_counter() - start
        work.seconds += elapsed
        if self._running:
            self._running[-1].seconds -= elapsed
        self._paid.add(work)
        return value, work

    def _lasting(self, name: str, compute: Callable[[], Any]) -> tuple[Any, _Work]:
        assert self.disk is not None
        with self._unpaid():
            found = self.disk.read(name)
        if found is None:
            value, work = self._timed(compute)
            work.name, self._named[name] = name, work
            with self._unpaid():
                parts = enumerate((work, *work.used))
                costs = {part.name or f"{name} {n}": part.seconds for n, part in parts}
                work.is_on_disk = self.disk.write(name, value, costs)
            return value, work
        value, costs = found
        works = {n: self._named.setdefault(n, _Work(cost, name=n)) for n, cost in costs.items()}
        work = works.pop(name)
        work.used.update(works.values())
        work.is_on_disk = True
        self._charge(work)
        return value, work

    @contextmanager
    def _unpaid(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.saved_seconds -= (elapsed := time.perf_counter() - start)
        if self._running:
            self._running[-1].seconds -= elapsed

    def _charge(self, work: _Work) -> None:
        if work not in self._paid:
            self._paid.add(work)
            self.saved_seconds += work.seconds
            for part in work.used:
                self._charge(part)

    def _store(self, key: Hashable, value: Any, work: _Work, is_spare: bool) -> None:
        size = nbytes(value)
        self._entries[key] = value, size, work
        self._entries.move_to_end(key, last=not is_spare)
        self._bytes += size
        while self._bytes > self.max_bytes and (going := self._first_to_go()):
            self._bytes -= self._entries.pop(going[0])[1]

    def _first_to_go(self) -> list[Hashable]:
        """The key of the result to drop next, if one is to go."""
        keys = list(self._entries)
        idle = keys[:-_IN_HAND]
        for key in idle:
            work = self._entries[key][2]
            if not work.name or work.is_on_disk or work.run < self._run - 1:
                return [key]
        if not idle:
            return keys[:-1]
        # Of the features that the stream will need again, the latest go: their turn comes last.
        return idle[-1:] if sum(self._entries[key][1] for key in idle) > self.max_bytes else []
