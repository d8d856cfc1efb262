"""One image of a user's data, and the words that such data is described in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm"}
TRAIN, VALIDATION, TEST = "train", "validation", "test"
#: The iris's x, y and radius in pixels.
Iris = tuple[float, float, float]


@dataclass(frozen=True)
class Record:
    path: Path
    label: str = ""
    domain: str = ""
    split: str = ""
    subject: str = ""
    attack_type: str = ""
    iris: Iris | None = None
    #: The manifest's file and row, for messages.
    row: str = ""

    def __str__(self) -> str:
        return f"{self.row}: {self.path}" if self.row else str(self.path)


def words(text: str) -> list[str]:
    """The lower-case words of `text`, however they are joined."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


@lru_cache(maxsize=1024)
def split_name(text: str) -> str | None:
    """train, validation, test, test-known or test-unknown, from any usual spelling."""
    spellings = {
        TRAIN: "train(ing)?",
        VALIDATION: "val(id(ation)?)?|dev",
        TEST: "test(ing)?",
        "test-known": "(test)?known|k(nown)?test",
        "test-unknown": "(test)?unknown|u(nknown)?test",
    }
    plain = "".join(words(text))
    return next((name for name, form in spellings.items() if re.fullmatch(form, plain)), None)


def natural_order(name: str) -> list[str | int]:
    """A sort key that ignores case and puts day2 before day10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first of the names that differ from it in case only."""
    first: dict[str, str] = {}
    return {name: first.setdefault(name.casefold(), name) for name in names}
