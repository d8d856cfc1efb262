"""The findings of ``tceem drift``, as its JSON holds them, and as tables and a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from PIL import Image

from tceem_avalanche.report.evaluation import percent
from tceem_avalanche.report.formats import Table
from tceem_avalanche.report.model_page import Section, Thumbnail, model_page

type Test = Literal["familiarity", "answers", "columns", "look"]

_SIGNS: dict[Test, str] = {
    "familiarity": "too many inputs are unfamiliar",
    "answers": "the mix of answers has changed",
    "columns": "some columns have moved",
    "look": "the images look different",
}
_MOST_ROWS = 10


class DomainDrift(TypedDict):
    """The inputs that resemble one domain most, and the share of them that is unfamiliar."""

    inputs: int
    unfamiliar: float | None


class AnswerDrift(TypedDict):
    """A class's share of the learned samples of the inputs' domains, and of the answers now."""

    learned: float | None
    now: float
    has_moved: bool


class ColumnDrift(TypedDict):
    """One measure of one column of a table, or of the look of images."""

    column: str
    #: The mean of its numbers, the mix of its categories, or the share of its cells that is empty.
    measure: Literal["mean", "categories", "empty"]
    #: None for categories, which the model knows by a hash only.
    learned: float | None
    now: float | None
    #: The change in standard deviations; None for a column that is constant, before and after.
    deviations: float | None
    has_moved: bool


class UnfamiliarInput(TypedDict):
    """An input, named by its file or its row."""

    input: str
    domain: str
    answer: str
    familiarity: float


@dataclass
class Findings:
    """All that a check for drift has found."""

    has_drifted: bool
    #: Of each test that the model allows, corrected for the number of tests and of comparisons.
    #: There is drift if one is under the `false_alarm_rate`.
    p_values: dict[Test, float]
    false_alarm_rate: float
    #: The inputs that were read, and the cause for each that could not be.
    inputs: int
    unreadable: dict[str, str]
    #: The share of the inputs with a familiarity below the level, if the model gives one.
    unfamiliar: float | None
    unfamiliar_below: float
    domains: dict[str, DomainDrift]
    answers: dict[str, AnswerDrift]
    #: Of a table, those that moved most first. For images: brightness, contrast and roughness.
    columns: list[ColumnDrift]
    least_familiar: list[UnfamiliarInput]

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        signs = [_SIGNS[test] for test, p in self.p_values.items() if p < self.false_alarm_rate]
        inputs = f"{self.inputs:,} input{'s' * (self.inputs != 1)}"
        if signs:
            return f"Drift in {inputs}: {'; '.join(signs)}."
        return f"No drift in {inputs}: chance explains how they differ from the learned ones."


def drift_tables(found: Findings) -> list[Table]:
    """The tables that the command prints."""
    is_listed = bool(found.least_familiar) and "columns" not in found.p_values
    return _comparisons(found) + [_least_familiar(found, _MOST_ROWS)] * is_listed


def drift_page(found: Findings, images: Sequence[Image.Image] = ()) -> str:
    """The page as HTML. `images` are those of `found.least_familiar`, if the inputs are images."""
    sections = list(map(Section, _comparisons(found)))
    if found.least_familiar:
        thumbnails = [
            Thumbnail(
                image,
                [
                    f"Familiarity {one['familiarity']:.2g}",
                    f"Taken for {one['answer']}, in {one['domain']}",
                    one["input"],
                ],
            )
            for image, one in zip(images, found.least_familiar, strict=False)
        ]
        sections.append(Section(_least_familiar(found, None), thumbnails=thumbnails))
    return model_page("Drift", sections, found.verdict)


def _comparisons(found: Findings) -> list[Table]:
    further = {"columns": _columns, "look": _look}
    tables = [table(found) for test, table in further.items() if test in found.p_values]
    return [_domains(found), _answers(found), *tables]


def _look(found: Findings) -> Table:
    rows = [[own["column"], _deviations(own), "yes" * own["has_moved"]] for own in found.columns]
    note = "The change of the mean, in standard deviations. Blur lowers the roughness."
    return Table("The look of the images", ["Measure", "Deviations", "Moved"], rows, [note], (0, 2))


def _deviations(column: ColumnDrift) -> str:
    return "" if column["deviations"] is None else f"{column['deviations']:+.2f}"


def _domains(found: Findings) -> Table:
    rows = [[n, str(own["inputs"]), percent(own["unfamiliar"])] for n, own in found.domains.items()]
    rows += [["All", str(found.inputs), percent(found.unfamiliar)]] * (len(rows) > 1)
    notes = ["This model's selector gives no familiarity, so that is not tested."]
    if found.unfamiliar is not None:
        notes = [f"About {100 * found.unfamiliar_below:g}% or fewer are unfamiliar without drift."]
    if found.unreadable:
        name, cause = next(iter(found.unreadable.items()))
        notes.append(f"Left out as unreadable: {len(found.unreadable)}, such as {name} ({cause}).")
    header = ["Domain", "Inputs", "Unfamiliar %"]
    return Table("By the domain that they resemble", header, rows, notes)


def _answers(found: Findings) -> Table:
    def change(name: str) -> tuple[bool, float]:
        own = found.answers[name]
        return own["has_moved"], abs(own["now"] - (own["learned"] or 0))

    shown = sorted(found.answers, key=change, reverse=True)[:_MOST_ROWS]
    rows = [
        [name, percent(own["learned"]), percent(own["now"]), "yes" * own["has_moved"]]
        for name, own in found.answers.items()
        if name in shown
    ]
    notes = ["A class has moved if neither chance nor the model's errors explain the difference."]
    if "answers" not in found.p_values:
        notes = ["This model keeps no class frequencies, so the mix is not tested."]
    if len(shown) < len(found.answers):
        notes.append(f"These {len(shown)} of {len(found.answers)} classes changed most.")
    header = ["Class", "Learned %", "Answers now %", "Moved"]
    return Table("The mix of answers", header, rows, notes, (0, 3))


def _columns(found: Findings) -> Table:
    rows = []
    for own in found.columns[:_MOST_ROWS]:
        values = own["learned"], own["now"]
        if own["measure"] == "empty":
            measure, cells = "empty cells %", list(map(percent, values))
        else:
            measure, cells = own["measure"], ["" if v is None else f"{v:.7g}" for v in values]
        rows.append([own["column"], measure, *cells, _deviations(own), "yes" * own["has_moved"]])
    header = ["Column", "Measure", "Learned", "Now", "Deviations", "Moved"]
    moved = len({own["column"] for own in found.columns if own["has_moved"]})
    note = f"Columns that moved by more than chance explains: {moved}."
    return Table("The columns that moved most", header, rows, [note], (0, 1, 5))


def _least_familiar(found: Findings, most: int | None) -> Table:
    rows = [
        [one["input"], one["domain"], one["answer"], f"{one['familiarity']:.2g}"]
        for one in found.least_familiar[:most]
    ]
    header = ["Input", "Domain", "Taken for", "Familiarity"]
    return Table("The least familiar inputs", header, rows, text_columns=(0, 1, 2))
