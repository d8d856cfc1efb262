"""The commands that use and look after a saved ensemble."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tceem_avalanche.cli.arguments import (
    Confidence,
    Device,
    Familiarity,
    Force,
    Margin,
    Model,
    Seed,
    names_in,
)
from tceem_avalanche.cli.early import NOTHING_TO_FORCE, importing, require_models, require_paths
from tceem_avalanche.cli.printing import echo, print_tables
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import PREDICTIONS, located, require_writable
from tceem_avalanche.verbs.exporting import export_onnx


def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(help="Images, folders, manifests or tables.")],
    out: Annotated[Path | None, Option(help="The CSV to write. [default: standard output]")] = None,
    min_confidence: Confidence = 0.0,
    min_margin: Margin = 0.0,
    min_familiarity: Familiarity = 0.0,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add every class's probability.")
    ] = False,
    domains: Annotated[str | None, Option(help="Use only these domains, as in a,b.")] = None,
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Classify images or rows. An unreadable one gets an error row, and the exit status is 1."""
    require_models(model)
    if not any(path.exists() for path in inputs):
        require_paths(*inputs)
    if out is not None:
        require_writable(out, PREDICTIONS, [located(model), *inputs], force)
    elif force:
        raise TceemError(NOTHING_TO_FORCE.format("--out"))

    with importing():
        from tceem_avalanche.devices import checked_device
        from tceem_avalanche.ensemble.model import ExpertEnsemble
        from tceem_avalanche.verbs.prediction_rows import write_predictions

        ensemble = ExpertEnsemble.load(model, device=checked_device(device))  # it may import timm
    failed = write_predictions(
        ensemble,
        inputs,
        out,
        force=force,
        probabilities=probabilities,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
        tasks=names_in(domains),
    )
    if failed:
        echo(f"Error: {failed} inputs could not be read; see the error column.", err=True)
        raise typer.Exit(1)


def inspect(model: Model) -> None:
    """Show a model's records and sizes, and what it retains of the training data."""
    require_models(model)

    with importing():
        from tceem_avalanche.verbs.inspecting import inspect

    found = inspect(model)
    for name, value in found.facts.items():
        echo(f"{name}: {value}")
    print_tables([found.table])


def forget(
    model: Model,
    domain: Annotated[str | None, Argument(help="The domain to remove.")] = None,
    record: Annotated[
        str | None, Option(help="One record to remove instead, such as line/2. See inspect.")
    ] = None,
) -> None:
    """Remove a domain or one top-up, as if it had never been learned."""
    require_models(model)

    with importing():
        from tceem_avalanche.verbs.correcting import forget

    echo(forget(model, domain, record=record))


def rename_class(
    model: Model,
    old: Annotated[str, Argument(help="The class.")],
    new: Annotated[str, Argument(help="Its new name.")],
) -> None:
    """Rename a class. If MODEL has a class called NEW, the two become one for good."""
    require_models(model)

    with importing():
        from tceem_avalanche.verbs.correcting import rename_class

    echo(rename_class(model, old, new))


def merge(
    model: Model,
    domains: Annotated[list[str], Argument(help="Two or more domains.")],
    name: Annotated[str | None, Option(help="The merged domain's. [default: a+b]")] = None,
    recipe: Annotated[str, Option(help="statistics, or paper for plain noise.")] = "statistics",
    seed: Seed = 0,
) -> None:
    """Distil several domains' experts into one, without their data."""
    require_models(model)

    with importing():
        from tceem_avalanche.verbs.files import editing

    with editing(model) as ensemble:
        ensemble.merge(domains, name=name, recipe=recipe, seed=seed)
    echo(f"Merged. Domains: {', '.join(ensemble.task_names)}.")


def combine(
    models: Annotated[list[Path], Argument(help="Two or more saved ensembles.")],
    out: Annotated[Path, Option(help="The model to write.")],
    force: Force = False,
) -> None:
    """Join models that were learned apart, as if one had learned all their domains."""
    require_models(*models)
    require_writable(located(out), None, map(located, models), force)

    with importing():
        from tceem_avalanche.verbs.combining import combine

    ensemble = combine(*models, out=out, force=force)
    echo(f"Domains in {out}: {', '.join(ensemble.task_names)}.")
    echo(f"Classes: {', '.join(ensemble.class_names) or ensemble.num_classes}.")


def export(
    model: Model,
    file: Annotated[Path | None, Argument(help="The ONNX file. [default: MODEL.onnx]")] = None,
    out: Annotated[Path | None, Option(help="The same as FILE.")] = None,
    force: Force = False,
) -> None:
    """Write features, selector, experts and fusion as one ONNX file."""
    require_models(model)
    if file and out and file != out:
        raise TceemError("FILE and --out both name the file to write. Give one of them.")
    target = file or out or model.resolve().with_suffix(".onnx")
    with importing():  # which torch's exporter goes on doing while it works
        export_onnx(model, target, force=force)
    echo(target)
