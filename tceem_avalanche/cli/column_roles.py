"""The options that state the roles of a table's columns."""

from typing import Annotated

from typer import Option

from tceem_avalanche.cli.arguments import names_in


def _option(help: str, metavar: str = "COLUMN") -> object:
    return Option(help=help, metavar=metavar, rich_help_panel="Columns of a table or manifest")


Label = Annotated[str | None, _option("The class. [default: label]")]
DomainColumn = Annotated[str | None, _option("The domain. [default: domain]")]
Subject = Annotated[
    str | None, _option("Its equal rows stay on one side of every split. [default: subject]")
]
Weight = Annotated[
    str | None, _option("How much a row counts in training. [default: sample_weight]")
]
Ignore = Annotated[list[str] | None, _option("These are not read.", "COLUMN,...")]
Categories = Annotated[
    list[str] | None, _option("These are categories, even if written as numbers.", "COLUMN,...")
]


def headers_in(given: list[str] | None) -> list[str]:
    """The headers of an option that may be repeated, each time with commas between several."""
    return [header for text in given or () for header in names_in(text) or () if header]
