"""Random numbers that depend on a seed and a name, and on nothing that ran before."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

#: Where it is set, `seeded` leaves the global generators to another thread, and seeds this one.
#: Code that may run there draws with ``generator=OWN_GENERATOR.get()``, and gets the same numbers.
OWN_GENERATOR: ContextVar[torch.Generator | None] = ContextVar("own_generator", default=None)


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that is the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch, NumPy and `random` from `parts`, and put their states back afterwards."""
    seed = derive_seed(*parts)
    if OWN_GENERATOR.get() is not None:
        with OWN_GENERATOR.set(torch.Generator().manual_seed(seed)):
            yield
        return
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    mps_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        if mps_state is not None:
            torch.mps.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            if mps_state is not None:
                torch.mps.set_rng_state(mps_state)
