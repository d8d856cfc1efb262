"""The columns that describe a row of a manifest or table: label, domain, split and subject."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.records import (
    TEST,
    TRAIN,
    VALIDATION,
    clean_name,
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
        f"(patient|person|participant|speaker|individual|identity|donor|volunteer){_ID}?|mrn"
        f"|(pat|user|animal|writer){_ID}|id(patient|subject|person)",
        "(case|lesion|specimen|slide|video|clip|recording|sequence|group)id",
    ),
}
_MAY_BE_SPLIT = (
    "set|subset|partition|phase|usage|fold|mode|stage|dataset|part|use|purpose|group|role"
)
#: How programs and spreadsheets write that a value is missing. "None" is too often a class.
_MISSING = re.compile(r"|NA|na|(?i:n/a|n\.a\.|nan|nat|null|<na>|\\n|\?|#[a-z/0]+[!?]|#n/a)")
_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n"}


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


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def find_roles(header: Sequence[str], source: str, headers: Headers = HEADERS) -> dict[str, int]:
    """The position of the column for each role that `header` names."""
    names, roles = list(map(plain, header)), {}
    for role, patterns in headers.items():
        matches = ([i for i, n in enumerate(names) if re.fullmatch(p, n)] for p in patterns)
        if len(found := next(filter(None, matches), [])) > 1:
            raise TceemError(
                f"{source} has two columns for {role}, {header[found[0]]!r} and "
                f"{header[found[1]]!r}. Remove one, or head the right one {role!r}."
            )
        if found:
            roles[role] = found[0]
    return roles


def split_column(columns: Mapping[str, Sequence[str]], source: str) -> tuple[str, list[str]] | None:
    """The header and cells of the one among `columns` whose values make it the split."""
    found = [(name, cells) for name in columns if (cells := _as_split(name, columns[name]))]
    if len({tuple(cells) for _, cells in found}) > 1:
        raise TceemError(
            f"In {source}, both {found[0][0]!r} and {found[1][0]!r} look like the split. Head the "
            "right one 'split'."
        )
    return found[0] if found else None


def flagged_split(header: str) -> str | None:
    """The split of the rows that say yes under a header such as is_test."""
    name = re.sub("^(is|in|for)", "", plain(header))
    return split_name(name) if surely_split(name) else None


def _as_split(header: str, cells: Sequence[str]) -> list[str] | None:
    counts = Counter(cells)
    if flagged := flagged_split(header):
        answers = {cell: cell.casefold() for cell in counts}
        yes = sum(count for cell, count in counts.items() if answers[cell] in _YES)
        # is_valid on most rows says that they are sound.
        if set(answers.values()) <= _YES | _NO and (flagged != VALIDATION or 2 * yes <= len(cells)):
            other = TEST if flagged == TRAIN else TRAIN
            return [flagged if answers[cell] in _YES else other for cell in cells]
    filled = {cell: count for cell, count in counts.most_common(50) if cell}
    splits = {c: s for c, s in split_names(filled).items() if surely_split(c) or not split_name(c)}
    kinds = set(splits.values())
    is_mostly = 2 * sum(filled[cell] for cell in splits) > len(cells) - counts[""]
    if re.fullmatch(_MAY_BE_SPLIT, plain(header)):
        return list(cells) if is_mostly or TEST in kinds else None
    return list(cells) if is_mostly and TRAIN in kinds and len(kinds) > 1 else None


def checked_roles(
    columns: Mapping[str, Sequence[str]], place: Callable[[int], str]
) -> dict[str, list[str]]:
    """The cells of each role's column, made clean. `place` names a row for a message."""
    result = {}
    for role, cells in columns.items():
        names = {cell: clean_name(cell) for cell in dict.fromkeys(cells)}
        splits = split_names(names) if role == "split" else {}
        for cell, name in names.items():
            is_absent = is_missing(name) or (name in ("-", "–", "—") and "+" not in names)
            if is_absent and (role == "label" or (role == "domain" and names != {"": ""})):
                said = f"has the {role} {name!r}, which marks a missing value"
                raise TceemError(
                    f"{place(list(cells).index(cell))} {said if name else f'has no {role}'}. Fill "
                    f"it in, or remove the row.{' If it is a name, spell it out.' * bool(name)}"
                )
            if role == "split" and not is_absent and cell not in splits:
                raise TceemError(
                    f"{place(list(cells).index(cell))} has the split {name!r}. Use train, "
                    "validation, test, test-known or test-unknown, or give that column a header "
                    "that says what else it is."
                )
            names[cell] = "" if is_absent else splits.get(cell, name)
        result[role] = [names[cell] for cell in cells]
    return result
