"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(help="The saved ensemble.")]
Device = Annotated[str, Option(help="Such as cuda.")]
Seed = Annotated[int, Option(help="With the domain's name, fixes all random numbers.")]
Confidence = Annotated[float, Option(min=0, max=1, help="Abstain below this confidence.")]
Margin = Annotated[float, Option(min=0, help="Abstain below this margin between domains.")]
Familiarity = Annotated[
    float, Option(min=0, max=1, help="Abstain on strangers; 0.01 costs up to 1% of known inputs.")
]
Force = Annotated[
    bool, Option("--force", help="Let an output replace a model, or a file of another kind.")
]


def names_in(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
