"""The tceem command. Each subcommand imports what it needs when it runs, so that help is quick."""

import gc
import os
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from tceem_avalanche.cli import benchmarking, judging, learning, models, plugins, watching
from tceem_avalanche.cli.printing import echo
from tceem_avalanche.errors import TceemError, TceemWarning

app = typer.Typer(
    help="Continual learning with frozen experts and a selector that routes among them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(benchmarking.bench)
app.command()(benchmarking.report)
app.command("list")(plugins.list_all)
app.command()(plugins.check_selector)
for command in (
    learning.learn,
    models.predict,
    judging.evaluate,
    judging.threshold,
    watching.drift,
    models.inspect,
    models.forget,
    models.rename_class,
    models.merge,
    models.combine,
    models.export,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        echo(f"tceem {version('tceem-avalanche')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Options that stand before any command."""


def main() -> None:
    """Run the command, with errors and warnings as plain lines. TCEEM_DEBUG=1 shows tracebacks."""
    warnings.showwarning = _show_warning
    try:
        app(prog_name="tceem")
    except Exception as error:
        if os.environ.get("TCEEM_DEBUG"):
            raise
        if isinstance(error, TceemError | OSError):
            echo(f"Error: {error}", err=True)
        else:
            hint = "Set TCEEM_DEBUG=1 to see where."
            echo(f"Error: {type(error).__name__}: {error}\n{hint}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # else Python walks all of torch's objects once more before it exits


def _show_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    kind = "Warning" if issubclass(category, TceemWarning) else category.__name__
    echo(f"{kind}: {message}", err=True)
