"""Changing a saved ensemble, one writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.files import remove_leftovers
from tceem_avalanche.progress import console
from tceem_avalanche.storage.model_file import located, require_model


@contextmanager
def locked(path: Path) -> Iterator[Path]:
    """The model's file, which no other command changes meanwhile. A killed holder frees it."""
    file = located(path).resolve()
    lock = FileLock(file.with_name(f".{file.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        console.print(f"Waiting for another command that is changing {path}.")
        lock.acquire()
    try:
        # A killed writer's file may hold a domain that is about to be forgotten.
        remove_leftovers(file)
        yield file
    finally:
        lock.release()


@contextmanager
def editing(path: Path) -> Iterator[ExpertEnsemble]:
    """The ensemble at `path`, which is saved again if the block ends well."""
    require_model(located(path))
    with locked(path) as file:
        ensemble = ExpertEnsemble.load(file)
        yield ensemble
        ensemble.save(file)
