"""The names in a user's data: of classes, domains, splits, columns and image files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache

import numpy as np

from tceem_avalanche.files import printable

RAW_ENDINGS = "dng|cr[23]|nef|arw|orf|raf|rw2"
#: Endings of image files, also of those that are not decoded: these get an error, not silence.
IMAGE_ENDING = re.compile(
    r"\.(a?png|p?jpe?g?|jf?if|bmp|dib|tiff?|webp|gif|p[bgnp]m"
    rf"|hei[cf]|avif|jp2|j2k|jxl|tga|exr|psd|dcm|dicom|{RAW_ENDINGS})$",
    re.IGNORECASE,
)
TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLITS = {
    TRAIN: "train(ing)?(val)?|trn",
    VALIDATION: "val(id(at(e|ion))?)?|dev(el(opment)?)?|calib(ration)?",
    TEST: "(public|private|final)?test(ing)?|tst|eval(uat(e|ion))?|h[oe]ldout",
    "test-known": "(test)?known|k(nown)?test",
    "test-unknown": "(test)?unknown|u(nknown)?test",
}
_AFTER_SPLIT = "(set|data(set)?|split|images?|imgs?|files|samples)?[0-9]*"


def words(text: str) -> list[str]:
    """The lower-case words of `text`, however they are joined."""
    text = unicodedata.normalize("NFKC", text)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


@lru_cache(maxsize=1024)
def split_name(text: str) -> str | None:
    """train, validation, test, test-known or test-unknown, from any usual spelling."""
    plain = "".join(words(text))
    fitting = (s for s, form in _SPLITS.items() if re.fullmatch(f"({form}){_AFTER_SPLIT}", plain))
    return next(fitting, None)


def surely_split(text: str) -> bool:
    """Whether `text` names a split even on its own, which "known" and "unknown" do not."""
    return bool(split_name(text)) and words(text) not in (["known"], ["unknown"])


def split_names(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that has one, judged beside the others.

    seg_train is a split beside seg_test, and eval is the validation set beside test.
    """
    names = list(names)
    spelled = {name: name for name in names if split_name(name)}
    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        if len(found := list(filter(surely_split, words(name)))) == 1:
            rest = tuple(word for word in words(name) if word != found[0])
            alike.setdefault(rest, {})[name] = found[0]
    for family in alike.values():
        if (kinds := set(map(split_name, family.values()))) - {TRAIN} and TRAIN in kinds:
            spelled = family | spelled
    splits = {name: split_name(word) or "" for name, word in spelled.items()}
    evals = {name for name, word in spelled.items() if words(word)[0].startswith("eval")}
    if {split for name, split in splits.items() if name not in evals} & {TEST, VALIDATION} == {
        TEST
    }:
        splits |= dict.fromkeys(evals, VALIDATION)
    return splits


def natural_order(name: str) -> list[str | int]:
    """A sort key that ignores case and puts day2 before day10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def clean_name(text: str) -> str:
    """A name from a file or folder, composed (NFC), evenly spaced and safe to print."""
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    visible = re.sub("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", text)
    return printable(" ".join(unicodedata.normalize("NFC", visible).split()))


def name_key(name: str) -> str:
    """Equal for names that differ in case, Unicode form, spacing, a final stop or a number's form.

    >>> name_key("Cafe\u0301 ") == name_key("caf\u00e9"), name_key("1.0") == name_key("01")
    (True, True)
    >>> name_key("1,000") == name_key("1")
    False
    """
    text = unicodedata.normalize("NFKC", clean_name(name)).casefold().replace("\u2212", "-")
    number = re.fullmatch(r"(?:\+|(-))?0*([0-9]+)(?:[.,](?!000$)0+)?", text)
    return number.expand(r"\1\2") if number else re.sub(r"(?<=[a-z]{2})\.$", "", text)


def column_key(header: str) -> str:
    """Equal for headers that differ as for `name_key`, or in what stands between their words."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", name_key(header))


def column_order(header: str) -> tuple[list[str | int], str]:
    return natural_order(column_key(header)), header


def quoted(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first of the names that are the same by `name_key`."""
    first: dict[str, str] = {}
    return {name: first.setdefault(name_key(name), name) for name in dict.fromkeys(names)}


def class_spelling(
    known: Iterable[str], labels: Iterable[str], beside: Iterable[str] = ()
) -> dict[str, str]:
    """For each of one source's `labels`, the one of the `known` classes that it is, or itself.

    Names that one source tells apart stay apart. `beside` are all its labels, if these are a part.
    Across sources, names match by `name_key` where that leaves no doubt.

    >>> class_spelling(["cat", "a"], ["Cat", "a", "A"])
    {'Cat': 'cat', 'a': 'a', 'A': 'A'}
    """
    known, labels = list(known), list(dict.fromkeys(labels))
    unclear = {name_key(n) for names in (known, labels, beside) for n in alike_names(names)}
    by_key = {key: name for name in known if (key := name_key(name)) not in unclear}
    return {label: by_key.get(name_key(label), label) for label in labels}


def alike_names(names: Iterable[str]) -> list[str]:
    """Those of the different `names` that share their `name_key` with another."""
    keys = {name: name_key(name) for name in names}
    uses = Counter(keys.values())
    return sorted((name for name, key in keys.items() if uses[key] > 1), key=keys.__getitem__)


def numbered(values: Iterable[Hashable]) -> np.ndarray:
    """0 for the first value and its equals, 1 for the next, and so on."""
    if isinstance(values, np.ndarray) and len(values) > 100_000:  # worth the import
        from pandas import factorize

        return factorize(values)[0]
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)
