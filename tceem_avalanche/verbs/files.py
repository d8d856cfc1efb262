"""Opening what a verb is given, and changing a saved model one writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.files import FilePath, located, remove_leftovers, require_model
from tceem_avalanche.formats.reading import Data, Labels
from tceem_avalanche.progress import console

#: An ensemble, or the path of a saved one.
type Model = ExpertEnsemble | FilePath


def opened(model: Model) -> ExpertEnsemble:
    """The ensemble that `model` is, or that it names."""
    return model if isinstance(model, ExpertEnsemble) else ExpertEnsemble.load(model)


def paths_among(*given: object) -> list[Path]:
    """Those of a verb's arguments that name a file. A folder stands for the model in it."""
    return [located(one) for one in given if isinstance(one, str | PathLike)]


def as_data(data: Data, labels: Labels | None) -> Data | tuple[Data, Labels]:
    """`data` as the readers take it: a path, a DataFrame, or inputs with their labels."""
    if labels is not None:
        return data, labels
    return Path(data) if isinstance(data, str | PathLike) else data


@contextmanager
def locked(path: Path) -> Iterator[Path]:
    """The model's file, which no other command changes meanwhile. A killed holder frees it."""
    file = located(path).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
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
def editing(model: Model) -> Iterator[ExpertEnsemble]:
    """The ensemble. One that came from a file is saved again if the block ends well."""
    if isinstance(model, ExpertEnsemble):
        yield model
        return
    require_model(located(model))
    with locked(Path(model)) as file:
        ensemble = ExpertEnsemble.load(file)
        yield ensemble
        ensemble.save(file)
