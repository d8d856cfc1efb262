"""The commands that make, use and look after a saved ensemble."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tceem_avalanche.cli.early import importing, require_models, require_parts, require_paths
from tceem_avalanche.cli.printing import echo, print_table
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import located, require_not_among
from tceem_avalanche.verbs.exporting import export_onnx
from tceem_avalanche.verbs.lesson import Lesson

Model = Annotated[Path, Argument(help="The saved ensemble.")]
Device = Annotated[str, Option(help="Such as cuda.")]
Seed = Annotated[int, Option(help="With the domain's name, fixes all random numbers.")]
Confidence = Annotated[float, Option(min=0, max=1, help="Abstain below this confidence.")]
Margin = Annotated[float, Option(min=0, help="Abstain below this margin between domains.")]
Familiarity = Annotated[
    float, Option(min=0, max=1, help="Abstain on strangers; 0.01 costs up to 1% of known inputs.")
]


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def learn(
    model: Model,
    data: Annotated[Path, Argument(help="A folder of class/image, a manifest or a table.")],
    domain: Annotated[
        str | None,
        Option(
            "--domain",
            "--name",
            help="A name that the model has tops that domain up. [default: DATA's]",
        ),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Learn a domain of this name anew, from DATA alone.")
    ] = False,
    selector: Annotated[
        str | None, Option(help="For a new model, as in lof:features=pixels. [default: auto]")
    ] = None,
    expert: Annotated[
        str | None, Option(help="Such as mlp, head, dnetpad or timm/NAME. [default: auto]")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="Adopt these trained weights of --expert, and train no expert.")
    ] = None,
    classes: Annotated[
        str | None, Option(help="The class of each of the checkpoint's outputs, as in cat,dog.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="[default: 4, more for small data]")] = None,
    backbone: Annotated[
        str | None,
        Option(help="For a new model: timm/NAME, or timm for DINOv2-small on tiny photos."),
    ] = None,
    size: Annotated[
        int | None,
        Option(min=8, max=4096, help="A new model's image side, and its backbone's resolution."),
    ] = None,
    pad: Annotated[
        bool | None, Option(help="Whether a new model detects attacks. [default: by the labels]")
    ] = None,
    skip_if_accuracy: Annotated[
        float | None,
        Option(min=0, max=1, help="Add nothing if the model reaches this accuracy on DATA."),
    ] = None,
    skip_if_shift: Annotated[
        float | None, Option(min=0, max=1, help="Add nothing if DATA's shift is at most this.")
    ] = None,
    max_experts: Annotated[
        int | None, Option(min=1, help="Merge the closest experts beyond this number.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Create MODEL from DATA, or add DATA to it: as a new domain, or to top one up."""
    require_paths(data, checkpoint)
    require_parts("selectors", selector)
    require_parts("experts", expert)
    lesson = Lesson(
        domain=domain,
        replace=replace,
        selector=selector,
        expert=expert or Lesson.expert,
        checkpoint=checkpoint,
        classes=_names(classes),
        epochs=epochs,
        backbone=backbone,
        size=size,
        pad=pad,
        skip_if_accuracy=skip_if_accuracy,
        skip_if_shift=skip_if_shift,
        max_experts=max_experts,
        seed=seed,
        device=device,
    )

    with importing():
        from tceem_avalanche.verbs.learning import learn

    echo(learn(model, data, **vars(lesson)))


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
) -> None:
    """Classify images or rows. An unreadable one gets an error row, and the exit status is 1."""
    require_models(model)
    if not any(path.exists() for path in inputs):
        require_paths(*inputs)
    if out is not None:
        require_not_among(out, [located(model), *inputs])

    with importing():
        from tceem_avalanche.devices import checked_device
        from tceem_avalanche.ensemble.model import ExpertEnsemble
        from tceem_avalanche.ensemble.prediction_csv import write_predictions

        ensemble = ExpertEnsemble.load(model, device=checked_device(device))  # it may import timm
    failed = write_predictions(
        ensemble,
        inputs,
        out,
        probabilities=probabilities,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
        tasks=_names(domains),
    )
    if failed:
        echo(f"Error: {failed} inputs could not be read; see the error column.", err=True)
        raise typer.Exit(1)


def inspect(model: Model) -> None:
    """Show a model's domains and sizes, and what it retains of the training data."""
    require_models(model)

    with importing():
        from tceem_avalanche.ensemble.model import ExpertEnsemble
        from tceem_avalanche.ensemble.summary import DOMAIN_COLUMNS, domain_rows, facts

    ensemble = ExpertEnsemble.load(model)
    for name, value in facts(ensemble).items():
        echo(f"{name}: {value}")
    print_table("Domains", DOMAIN_COLUMNS, domain_rows(ensemble))


def forget(model: Model, domain: Annotated[str, Argument(help="The domain to remove.")]) -> None:
    """Remove a domain, as if it had never been learned."""
    require_models(model)

    with importing():
        from tceem_avalanche.verbs.files import editing

    with editing(model) as ensemble:
        ensemble.forget(domain)
        if not ensemble.tasks:
            raise TceemError(
                f"{domain!r} is the model's only domain. Delete {model}, or use learn --replace."
            )
    echo(f"Forgot {domain}. Domains: {', '.join(ensemble.task_names)}.")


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
) -> None:
    """Join models that were learned apart, as if one had learned all their domains."""
    require_models(*models)
    require_not_among(located(out), map(located, models))

    with importing():
        from tceem_avalanche.verbs.combining import combine

    ensemble = combine(*models, out=out)
    echo(f"Domains in {out}: {', '.join(ensemble.task_names)}.")
    echo(f"Classes: {', '.join(ensemble.class_names) or ensemble.num_classes}.")


def export(
    model: Model,
    file: Annotated[Path | None, Argument(help="The ONNX file. [default: MODEL.onnx]")] = None,
    out: Annotated[Path | None, Option(help="The same as FILE.")] = None,
) -> None:
    """Write features, selector, experts and fusion as one ONNX file."""
    require_models(model)
    target = file or out or model.resolve().with_suffix(".onnx")
    export_onnx(model, target)
    echo(target)
