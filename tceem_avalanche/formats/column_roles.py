"""The roles that a user states for the columns of a table or manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from tceem_avalanche.errors import TceemError


@dataclass(frozen=True)
class ColumnRoles:
    """Each is a column's header. A role that is not stated goes by the usual headers.

    Parameters
    ----------
    label : the class.
    domain_column : the domain.
    subject : what several rows come from, such as a patient. They stay on one side of every split.
    weight : how much a row counts in training.
    ignore : columns that are neither inputs nor anything else.
    categories : inputs that are categories, even where they are written as numbers.
    """

    label: str | None = None
    domain_column: str | None = None
    subject: str | None = None
    weight: str | None = None
    ignore: str | Sequence[str] = ()
    categories: str | Sequence[str] = ()

    @property
    def stated(self) -> list[tuple[str, str]]:
        """Pairs of a keyword and a header."""
        pairs = []
        for field in fields(ColumnRoles):
            given = getattr(self, field.name)
            headers = () if given is None else [given] if isinstance(given, str | int) else given
            pairs += [(field.name, str(header)) for header in headers]
        return pairs

    def require_none(self, data: str) -> None:
        """Refuse any stated role, since `data` has no columns."""
        for keyword, _ in self.stated:
            option = keyword.replace("_", "-")
            raise TceemError(f"--{option} names a column, but {data} has none. Leave it out.")


UNSTATED = ColumnRoles()
