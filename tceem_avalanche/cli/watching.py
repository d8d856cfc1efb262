"""tceem drift."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tceem_avalanche.cli.arguments import Device, Force, Model
from tceem_avalanche.cli.early import importing, require_models, require_paths, require_reports
from tceem_avalanche.cli.printing import echo, print_tables
from tceem_avalanche.files import DRIFT_JSON, DRIFT_PAGE, located
from tceem_avalanche.options import require_share

#: The exit status for drift. 1 is that of an error, and 2 that of a wrong command line.
DRIFTED = 3


def drift(
    model: Model,
    inputs: Annotated[list[Path], Argument(help="Images, folders, manifests or tables.")],
    json: Annotated[Path | None, Option(help="Also write the figures to this file.")] = None,
    html: Annotated[Path | None, Option(help="Also write a page.")] = None,
    false_alarm_rate: Annotated[
        float, Option(help="How often, at most, unchanged inputs may count as drift.")
    ] = 0.05,
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Say whether unlabelled INPUTS have moved. The exit status is 0 if not, and 3 if they have."""
    require_models(model)
    require_paths(*inputs)
    require_share(false_alarm_rate, "false-alarm rate")
    require_reports((json, DRIFT_JSON), (html, DRIFT_PAGE), [located(model), *inputs], force)

    with importing():
        from tceem_avalanche.devices import checked_device
        from tceem_avalanche.ensemble.model import ExpertEnsemble
        from tceem_avalanche.report.drift import drift_tables
        from tceem_avalanche.verbs.drifting import drift

        ensemble = ExpertEnsemble.load(model, device=checked_device(device))  # it may import timm
    found = drift(ensemble, inputs, false_alarm_rate=false_alarm_rate)
    print_tables(drift_tables(found))
    echo(f"\n{found.verdict}")
    if json is not None:
        found.write_json(json, force=force)
    if html is not None:
        found.write_html(html, force=force)
    if found.unreadable:
        echo(f"Error: {len(found.unreadable)} inputs could not be read.", err=True)
    if found.has_drifted or found.unreadable:
        raise typer.Exit(DRIFTED if found.has_drifted else 1)
