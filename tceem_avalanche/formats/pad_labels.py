"""Bona fide or attack, decided by the label's name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.names import words

PAD_CLASSES = ["bona fide", "attack"]
_BONA_FIDE = {"live", "real", "bonafide", "genuine"}
_ATTACK = {"attack", "spoof", "fake", "pa"}
_ATTACK_TYPES = {
    *("print", "printed", "printout", "prnt", "paper", "scan", "scanned", "display", "screen"),
    *("pattern", "patterned", "textured", "cosmetic", "contact", "contacts", "lens", "lenses"),
    *("artificial", "synthetic", "prosthetic", "doll", "eye", "kindle", "replay"),
    *("cadaver", "post", "mortem", "postmortem"),
}


def are_pad_labels(labels: Iterable[str], has_attack_types: bool) -> bool:
    """Whether the labels include bona fide and attack, or one of them beside attack types."""
    names = {"".join(words(label)) for label in labels}
    return sum(map(bool, (names & _BONA_FIDE, names & _ATTACK, has_attack_types))) >= 2


def pad_label(
    label: str, attack_type: str, attacks: Iterable[str], place: object
) -> tuple[str, str]:
    """One of `PAD_CLASSES`, and the attack type. `attacks` are further names of attack types."""
    parts, declared = words(label), {"".join(words(name)) for name in attacks}
    if "".join(parts) in _BONA_FIDE:
        return PAD_CLASSES[0], ""
    if "".join(parts) in declared or (parts and set(parts) <= _ATTACK | _ATTACK_TYPES):
        return PAD_CLASSES[1], " ".join(words(attack_type) or parts)
    raise TceemError(
        f"Cannot tell whether the label {label!r} ({place}) is bona fide or an attack. Spell it "
        "Live or Spoof. For a stream, attacks=NAME declares an attack type. If this is not attack "
        "detection, give pad=false, or --no-pad to learn."
    )


def pad_class(label: str) -> str:
    """The one of `PAD_CLASSES` that a checkpoint's output stands for."""
    return pad_label(label, "", (), "--classes")[0]


def with_pad_labels(entries: Sequence[ImageEntry], attacks: Iterable[str] = ()) -> list[ImageEntry]:
    labelled = ((r, pad_label(r.label, r.attack_type, attacks, r)) for r in entries)
    return [replace(r, label=label, attack_type=kind) for r, (label, kind) in labelled]
