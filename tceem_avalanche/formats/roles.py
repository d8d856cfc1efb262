"""The usual headers of the columns that describe a row, such as its label or its subject."""

import re
from collections.abc import Mapping, Sequence

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import (
    TEST,
    TRAIN,
    VALIDATION,
    split_name,
    split_names,
    surely_split,
    words,
)

_ID = "(id|no|nr|num|number|name|code|key)"
#: Each role's headers, as patterns for the joined words. An earlier pattern beats a later one.
Headers = Mapping[str, Sequence[str]]
HEADERS: Headers = {
    "label": ("label", "labels|class|classname|target"),
    "domain": ("domain", "domains|domainid|domainname"),
    "split": ("split", "splits|splitname|datasplit"),
    "subject": (
        "subject",
        f"(subject|subj){_ID}?",
        f"(patient|person|participant|speaker|individual|volunteer){_ID}?|mrn"
        f"|(pat|user|animal|writer|donor|identity){_ID}|id(patient|subject|person)",
        "(case|lesion|specimen|slide|video|clip|recording|sequence|group)id",
    ),
    "weight": ("sampleweight",),
}
_MAY_BE_SPLIT = "set", "subset", "partition", "phase", "usage", "fold"
#: How programs and spreadsheets write that a value is missing. "None" is too often a class.
_MISSING = re.compile(r"|NA|na|(?i:n/a|n\.a\.|nan|nat|null|<na>|\\n|\?|#[a-z/0]+[!?]|#n/a)")


def plain(header: str) -> str:
    return "".join(words(header))


def names_label(header: list[str]) -> bool:
    return len(header) > 1 and any(
        re.fullmatch("|".join(HEADERS["label"]), plain(h)) for h in header
    )


def names_subject(header: str) -> bool:
    return bool(re.fullmatch("|".join(HEADERS["subject"]), plain(header)))


def names_identifier(header: str) -> bool:
    """Such as id, sampleID, row_number and the index that pandas saves."""
    whole = (
        f"(index|idx|unnamed[0-9]*|level0|no|nr|(row|record|serial|sample|item|file|image){_ID}+"
        "|[pu]id|(customer|order|session|device|machine|sensor)id|serial|barcode"
        "|rownames|file|filepath|image|img)?"
    )
    if header == "NO":  # the gas
        return False
    parts = words(header)
    return bool(
        re.fullmatch(whole, plain(header)) or {parts[0], parts[-1]} & {"id", "uuid", "guid"}
    )


def names_row(header: str) -> bool:
    """Whether a column names or describes its row, so that 01 and 1 in it may differ."""
    patterns = (pattern for role, own in HEADERS.items() if role != "weight" for pattern in own)
    return bool(re.fullmatch("|".join(patterns), plain(header))) or names_identifier(header)


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def find_roles(header: Sequence[str], source: str, headers: Headers = HEADERS) -> dict[str, str]:
    """The header of the column for each role that `header` names."""
    names, roles = list(map(plain, header)), {}
    for role, patterns in headers.items():
        matches = ([i for i, n in enumerate(names) if re.fullmatch(p, n)] for p in patterns)
        if len(found := next(filter(None, matches), [])) > 1:
            option = {"domain": "domain-column"}.get(role, role)
            stated = f", or name it with --{option}" * (role in HEADERS and role != "split")
            raise TceemError(
                f"{source} has two columns for {role}, {header[found[0]]!r} and "
                f"{header[found[1]]!r}. Head the right one {role!r}{stated}."
            )
        if found:
            roles[role] = header[found[0]]
    return roles


def flagged_split(header: str) -> str | None:
    """The split of the rows that say yes under a header such as is_test.

    Not under is_valid, which as often says that a row is sound.
    """
    name = re.sub("^(is|in|for)", "", plain(header))
    return split_name(name) if surely_split(name) and split_name(name) != VALIDATION else None


def are_splits(header: str, counts: Mapping[str, int]) -> bool:
    """Whether a column is the split, by how often it holds each text.

    Most texts must name splits. One split alone, such as the train among vehicles, is not enough
    unless the header says so too.
    """
    splits = {c: s for c, s in split_names(counts).items() if surely_split(c) or not split_name(c)}
    is_mostly = 2 * sum(counts[cell] for cell in splits) > sum(counts.values())
    kinds = set(splits.values())
    if plain(header) in _MAY_BE_SPLIT:
        return is_mostly or TEST in kinds
    return is_mostly and TRAIN in kinds and len(kinds) > 1
