"""Mistakes that show without a model. Commands look for them before torch takes seconds to load."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tceem_avalanche import registry
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import OutputKind, located, require_model, require_writable
from tceem_avalanche.options import parse

NOTHING_TO_FORCE = "--force lets an output replace a file, but there is none. Give {} with it."


def require_models(*paths: Path) -> None:
    for path in paths:
        require_model(located(path))


def require_paths(*paths: Path | None) -> None:
    for path in paths:
        if path is not None and not path.exists():
            raise TceemError(f"There is no file or folder {path}. Check the path.")


def require_reports(
    json: tuple[Path | None, OutputKind],
    html: tuple[Path | None, OutputKind],
    inputs: list[Path],
    force: bool,
) -> None:
    """For --json and --html, each with the kind of file that it writes."""
    given = [(file, kind) for file, kind in (json, html) if file is not None]
    if force and not given:
        raise TceemError(NOTHING_TO_FORCE.format("--json or --html"))
    if len({file.resolve() for file, _ in given}) < len(given):
        raise TceemError("--json and --html name the same file. Give each its own.")
    for file, kind in given:
        require_writable(file, kind, inputs, force)


def require_parts(group: str, spec: str | None) -> None:
    """The names in a spec such as ``lof:features=pixels``. Other options need the class itself."""
    if not spec:
        return
    names, options = parse(spec)
    if len(names) == 1 and not (group == "selectors" and names[0].lower() in registry.PRESETS):
        registry.find(group, names[0].partition("/")[0])
    for role in options.keys() & registry.ROLES.keys():
        registry.find(registry.ROLES[role], options[role].partition("/")[0])


@contextmanager
def importing() -> Iterator[None]:
    """For torch and the like, whose objects the garbage collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _release_triton() -> None:
    """Triton, which export loads, reports each of its frozen objects as a leak at exit."""
    if "triton" in sys.modules:
        gc.unfreeze()
