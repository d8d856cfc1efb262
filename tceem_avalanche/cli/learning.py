"""The command that makes a model, or adds to one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tceem_avalanche.cli.arguments import (
    Device,
    Model,
    Seed,
    names_in,
)
from tceem_avalanche.cli.column_roles import (
    Categories,
    DomainColumn,
    Ignore,
    Label,
    Subject,
    Weight,
    headers_in,
)
from tceem_avalanche.cli.early import importing, require_parts, require_paths
from tceem_avalanche.cli.printing import echo
from tceem_avalanche.verbs.learn_options import LearnOptions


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
    balanced: Annotated[
        bool, Option("--balanced", help="Treat a domain's classes as equally likely.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    label: Label = None,
    domain_column: DomainColumn = None,
    subject: Subject = None,
    weight: Weight = None,
    ignore: Ignore = None,
    categories: Categories = None,
) -> None:
    """Create MODEL from DATA, or add DATA to it: as a new domain, or to top one up."""
    require_paths(data, checkpoint)
    require_parts("selectors", selector)
    require_parts("experts", expert)
    options = LearnOptions(
        domain=domain,
        replace=replace,
        selector=selector,
        expert=expert or LearnOptions.expert,
        checkpoint=checkpoint,
        classes=names_in(classes),
        epochs=epochs,
        backbone=backbone,
        size=size,
        pad=pad,
        skip_if_accuracy=skip_if_accuracy,
        skip_if_shift=skip_if_shift,
        max_experts=max_experts,
        balanced=balanced,
        seed=seed,
        device=device,
        label=label,
        domain_column=domain_column,
        subject=subject,
        weight=weight,
        ignore=headers_in(ignore),
        categories=headers_in(categories),
    )

    with importing():
        from tceem_avalanche.verbs.learning import learn

    echo(learn(model, data, **vars(options)))
