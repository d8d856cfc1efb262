"""tceem list and tceem check-selector."""

import inspect
from typing import Annotated, Any

import typer

from tceem_avalanche import options
from tceem_avalanche.cli.early import importing, require_parts
from tceem_avalanche.cli.printing import print_table
from tceem_avalanche.errors import PluginError


def list_all() -> None:
    """List streams, methods, selectors, features, experts, fusion rules and objectives."""
    with importing():
        from tceem_avalanche import registry
        from tceem_avalanche.baselines import BASELINES
        from tceem_avalanche.bench.methods import OURS
        from tceem_avalanche.streams.catalogue import TABLES

    header = ["Name", "Options", "About"]
    methods = [[name, "", about] for name, about in OURS.items()]
    methods += [
        [f"tceem:{name}", "", f"{parts['selector']} on the paper's fine-tuned extractor."]
        for name, parts in registry.PRESETS.items()
    ]
    methods += [[name, *_about(baseline.build)] for name, baseline in BASELINES.items()]
    print_table("Methods", header, methods)
    problems = []
    for group in ("streams", "selectors", "features", "experts", "fusions", "objectives"):
        rows = []
        for name in registry.entries(group):
            try:
                package = registry.package(registry.find(group, name))
                rows.append([name, package, *_about(registry.load(group, name))])
            except PluginError as error:
                problems.append(str(error))
        if group == "streams":
            rows += [
                [name, "", "", f"Each two-task stream of {of}."] for name, of in TABLES.items()
            ]
        print_table(group.title(), ["Name", "Package", *header[1:]], rows)
    for problem in problems:
        typer.echo(f"Warning: {problem}", err=True)


def _about(factory: Any) -> list[str]:
    return [
        " ".join(options.option_names(factory)),
        inspect.cleandoc(factory.__doc__ or "").partition("\n")[0].replace("`", ""),
    ]


def check_selector(
    name: Annotated[
        str,
        typer.Argument(help="A selector's name or module:Class. Options as in lof:neighbors=5."),
    ],
) -> None:
    """Run the conformance checks on a selector."""
    names, given = options.parse(name)
    require_parts("selectors", name)

    with importing():
        from tceem_avalanche.checks import run_checks

    selector: Any = name
    if len(names) == 2:
        from tceem_avalanche.importing import imported

        factory = imported(":".join(names), "the selector")
        selector = factory(**options.checked(factory, given, names[1]))
    results = run_checks(selector)
    for check, failure in results:
        typer.echo(f"FAILED {check}: {failure}" if failure else f"ok     {check}")
    if any(result.failure for result in results):
        raise typer.Exit(1)
