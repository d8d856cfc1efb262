"""Bona fide or attack, decided by the label's name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tceem_avalanche.data.records import Record, words
from tceem_avalanche.errors import TceemError

PAD_CLASSES = ["bona fide", "attack"]
_BONA_FIDE = {"live", "real", "bonafide", "genuine"}
_ATTACK = {"attack", "spoof", "fake", "pa"}
_ATTACK_TYPES = {
    *("print", "printed", "printout", "prnt", "paper", "scan", "scanned", "display", "screen"),
    *("pattern", "patterned", "textured", "cosmetic", "contact", "contacts", "lens", "lenses"),
    *("artificial", "synthetic", "prosthetic", "doll", "eye", "kindle", "replay"),
    *("cadaver", "post", "mortem", "postmortem"),
}


def looks_like_pad(records: Sequence[Record]) -> bool:
    """Whether the labels include bona fide and attack, or one of them beside attack types."""
    names = {"".join(words(label)) for label in {record.label for record in records}}
    signs = names & _BONA_FIDE, names & _ATTACK, any(record.attack_type for record in records)
    return sum(map(bool, signs)) >= 2


def with_pad_labels(records: Sequence[Record], attacks: Iterable[str] = ()) -> list[Record]:
    """`records` labelled with `PAD_CLASSES`. `attacks` are further names of attack types."""
    declared = {"".join(words(name)) for name in attacks}
    result = []
    for record in records:
        parts = words(record.label)
        if "".join(parts) in _BONA_FIDE:
            result.append(replace(record, label=PAD_CLASSES[0], attack_type=""))
        elif "".join(parts) in declared or (parts and set(parts) <= _ATTACK | _ATTACK_TYPES):
            kind = " ".join(words(record.attack_type) or parts)
            result.append(replace(record, label=PAD_CLASSES[1], attack_type=kind))
        else:
            raise TceemError(
                f"Cannot tell whether the label {record.label!r} ({record}) is bona fide or an "
                "attack. Spell it Live or Spoof. For a stream, attacks=NAME declares an attack "
                "type. If this is not attack detection, give pad=false, or --no-pad to learn."
            )
    return result
