"""The commands that make, use and look after a saved ensemble."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tceem_avalanche.cli.printing import print_table

Model = Annotated[Path, Argument(help="The saved ensemble.")]
Device = Annotated[str, Option(help="Such as cuda.")]
Seed = Annotated[int, Option(help="With the domain's name, fixes all random numbers.")]


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def learn(
    model: Model,
    data: Annotated[Path, Argument(help="A folder of class/image, or a manifest.")],
    domain: Annotated[
        str | None, Option("--domain", "--name", help="[default: DATA's name]")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Learn a domain of this name anew, from DATA alone.")
    ] = False,
    selector: Annotated[
        str | None, Option(help="For a new model, as in lof:features=pixels. [default: auto]")
    ] = None,
    expert: Annotated[str, Option(help="Such as mlp, head, dnetpad or timm/NAME.")] = "auto",
    checkpoint: Annotated[
        Path | None, Option(help="Adopt these trained weights of --expert, and train no expert.")
    ] = None,
    classes: Annotated[
        str | None, Option(help="The class of each of the checkpoint's outputs, as in cat,dog.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="[default: 4, more for small data]")] = None,
    size: Annotated[int | None, Option(min=8, max=4096, help="A new model's image side.")] = None,
    pad: Annotated[
        bool | None, Option(help="Whether a new model detects attacks. [default: by the labels]")
    ] = None,
    skip_if_accuracy: Annotated[
        float | None, Option(help="Add nothing if the model reaches this accuracy on DATA.")
    ] = None,
    skip_if_shift: Annotated[
        float | None, Option(help="Add nothing if DATA's shift, from 0 to 1, is at most this.")
    ] = None,
    max_experts: Annotated[
        int | None, Option(min=1, help="Merge the closest experts beyond this number.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Create MODEL from DATA, or add DATA to it as a new domain."""
    from tceem_avalanche.learning import Lesson, learn_into

    lesson = Lesson(
        domain=domain,
        replace=replace,
        selector=selector,
        expert=expert,
        checkpoint=checkpoint,
        classes=_names(classes),
        epochs=epochs,
        size=size,
        pad=pad,
        skip_if_accuracy=skip_if_accuracy,
        skip_if_shift=skip_if_shift,
        max_experts=max_experts,
        seed=seed,
        device=device,
    )
    for line in learn_into(model, data, lesson):
        typer.echo(line)


def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(help="Images, folders or manifests.")],
    out: Annotated[Path | None, Option(help="The CSV to write. [default: standard output]")] = None,
    min_confidence: Annotated[float, Option(help="Abstain below this confidence.")] = 0.0,
    min_margin: Annotated[float, Option(help="Abstain below this margin between domains.")] = 0.0,
    min_familiarity: Annotated[
        float, Option(help="Abstain on images of no known domain; 0.01 costs 1% of known ones.")
    ] = 0.0,
    domains: Annotated[str | None, Option(help="Use only these domains, as in a,b.")] = None,
    device: Device = "cpu",
) -> None:
    """Classify images. An unreadable one gets an error row, and the exit status is then 1."""
    from tceem_avalanche.devices import checked_device
    from tceem_avalanche.ensemble.model import ExpertEnsemble
    from tceem_avalanche.ensemble.prediction_csv import write_predictions

    failed = write_predictions(
        ExpertEnsemble.load(model, device=checked_device(device)),
        inputs,
        out,
        protected=[model],
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
        tasks=_names(domains),
    )
    if failed:
        typer.echo(f"Error: {failed} images could not be read; see the error column.", err=True)
        raise typer.Exit(1)


def inspect(model: Model) -> None:
    """Show a model's domains and sizes, and what it retains of the training data."""
    from tceem_avalanche.ensemble.model import ExpertEnsemble
    from tceem_avalanche.ensemble.summary import DOMAIN_COLUMNS, domain_rows, facts

    ensemble = ExpertEnsemble.load(model)
    for name, value in facts(ensemble).items():
        typer.echo(f"{name}: {value}")
    print_table("Domains", DOMAIN_COLUMNS, domain_rows(ensemble))


def forget(model: Model, domain: Annotated[str, Argument(help="The domain to remove.")]) -> None:
    """Remove a domain, as if it had never been learned."""
    from tceem_avalanche.ensemble.editing import editing
    from tceem_avalanche.errors import TceemError

    with editing(model) as ensemble:
        ensemble.forget(domain)
        if not ensemble.tasks:
            raise TceemError(
                f"{domain!r} is the model's only domain. Delete {model}, or use learn --replace."
            )
    typer.echo(f"Forgot {domain}. Domains: {', '.join(ensemble.task_names)}.")


def merge(
    model: Model,
    domains: Annotated[list[str], Argument(help="Two or more domains.")],
    name: Annotated[str | None, Option(help="The merged domain's. [default: a+b]")] = None,
    recipe: Annotated[str, Option(help="statistics, or paper for plain noise.")] = "statistics",
    seed: Seed = 0,
) -> None:
    """Distil several domains' experts into one, without their data."""
    from tceem_avalanche.ensemble.editing import editing

    with editing(model) as ensemble:
        ensemble.merge(domains, name=name, recipe=recipe, seed=seed)
    typer.echo(f"Merged. Domains: {', '.join(ensemble.task_names)}.")


def export(
    model: Model,
    file: Annotated[Path | None, Argument(help="The ONNX file. [default: MODEL.onnx]")] = None,
    out: Annotated[Path | None, Option(help="The same as FILE.")] = None,
) -> None:
    """Write features, selector, experts and fusion as one ONNX file."""
    from tceem_avalanche.ensemble.export import export_onnx
    from tceem_avalanche.ensemble.model import ExpertEnsemble
    from tceem_avalanche.files import require_not_among

    target = file or out or model.resolve().with_suffix(".onnx")
    require_not_among(target, [model])
    export_onnx(ExpertEnsemble.load(model), target)
    typer.echo(target)
