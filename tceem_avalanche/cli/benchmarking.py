"""tceem bench and tceem report."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tceem_avalanche.cli.arguments import Force
from tceem_avalanche.cli.early import importing, require_parts, require_paths
from tceem_avalanche.cli.printing import echo, print_table


def bench(
    config: Annotated[Path | None, Argument(help="A TOML file; flags override it.")] = None,
    stream: Annotated[
        list[str] | None,
        Option(help="A stream's name, a folder or a manifest; repeatable. [default: split-digits]"),
    ] = None,
    methods: Annotated[
        str | None,
        Option(help="As in tceem,tceem:lof:neighbors=10,replay. [default: tceem and 5 baselines]"),
    ] = None,
    seeds: Annotated[int | None, Option(help="How many seeds. [default: 1]")] = None,
    experiences: Annotated[int | None, Option(help="How many experiences.")] = None,
    domains: Annotated[str | None, Option(help="Your own domains in order, as in a,b,c.")] = None,
    expert: Annotated[
        str | None,
        Option(help="The model of all methods: a name, or module:function. [default: auto]"),
    ] = None,
    backbone: Annotated[
        str | None, Option(help="One backbone for all methods, as in timm/resnet18.a1_in1k.")
    ] = None,
    size: Annotated[int | None, Option(help="The backbone's resolution in pixels.")] = None,
    vary: Annotated[
        str | None, Option(help="What the seeds also change: order, split, or order,split.")
    ] = None,
    epochs: Annotated[int | None, Option(help="[default: 4, more for small data]")] = None,
    data_dir: Annotated[
        Path | None, Option(help="A torchvision root. [default: $TCEEM_DATA_DIR or your cache]")
    ] = None,
    out: Annotated[Path | None, Option(help="The results folder. [default: results]")] = None,
    device: Annotated[str | None, Option(help="Such as cuda. [default: cpu]")] = None,
    jobs: Annotated[int | None, Option(help="Local processes. [default: 1]")] = None,
    threads: Annotated[int | None, Option(help="Threads per run. [default: cores / jobs]")] = None,
    cluster: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    report: Annotated[bool | None, Option("--report/--no-report", help="Write the report.")] = None,
    predictions: Annotated[
        bool | None, Option("--predictions", help="Store each run's answer for each test sample.")
    ] = None,
    cache_gb: Annotated[
        float | None, Option(help="Photo features kept on disk; 0 keeps none. [default: 5]")
    ] = None,
    force: Force = False,
) -> None:
    """Compare methods on streams. Finished runs are stored, and are not run again."""
    from tceem_avalanche.bench.config import Experiment
    from tceem_avalanche.bench.names import require_stream, split_method

    training = {k: v for k, v in {"expert": expert, "epochs": epochs}.items() if v is not None}
    experiment = Experiment.read(
        config,
        streams=stream or None,
        methods=methods,
        seeds=seeds,
        experiences=experiences,
        domains=domains,
        training=training,
        backbone=backbone,
        size=size,
        vary=vary,
        data_dir=data_dir,
        out=out,
        device=device,
        jobs=jobs,
        threads=threads,
        cluster=cluster,
        report=report,
        predictions=predictions,
        cache_gb=cache_gb,
        force=force or None,
    )
    for _, given in experiment.streams:
        require_stream(given)
    for text in experiment.methods or ():
        name, further, _ = split_method(text, experiment.strategies, experiment.selectors)
        is_own = name in experiment.strategies or "".join(further) in experiment.selectors
        if name == "tceem" and not is_own:
            require_parts("selectors", ":".join(further))
    require_parts("experts", expert)

    with importing():
        from tceem_avalanche.bench.experiment import run_records
        from tceem_avalanche.report.leaderboard import leaderboard
        from tceem_avalanche.report.tables import by_stream, pad_tables

    try:
        records = run_records(experiment)
    except KeyboardInterrupt:
        typer.echo("\nStopped. Finished runs are kept; the same command goes on.", err=True)
        raise typer.Exit(130) from None
    boards = [leaderboard(name, runs) for name, runs in by_stream(records).items()]
    for table in boards + pad_tables(records)[:1]:
        print_table(table.title, table.header, table.rows, table.text_columns)
        if table.notes:
            echo(" ".join(table.notes))
    typer.echo()
    echo(f"Results: {experiment.out / ('report.html' if experiment.report else 'results.csv')}")
    failures = [record for record in records if record.get("error")]
    for run in failures:
        where = f"{run['method']} on {run['stream']}, seed {run['seed']}"
        echo(f"Failed: {where}: {run['error']}", err=True)
    if failures:
        raise typer.Exit(1)


def report(
    out: Annotated[Path, Argument(help="The results folder.")] = Path("results"),
    columns: Annotated[
        str | None, Option(help="The leaderboards' columns, as in domains,accuracy,bwt.")
    ] = None,
    sd: Annotated[
        bool, Option("--sd", help="± is the standard deviation, not the 95% interval.")
    ] = False,
    against: Annotated[
        str | None, Option(help="The method for p-values. [default: the best baseline]")
    ] = None,
    methods: Annotated[
        str | None, Option(help="The rows, as in tceem,replay. [default: all]")
    ] = None,
    force: Force = False,
) -> None:
    """Write OUT/report.html, with the tables as Markdown and LaTeX and the figures as PDF."""
    require_paths(out)

    with importing():
        from tceem_avalanche.report import write_report
        from tceem_avalanche.report.leaderboard import DEFAULT_COLUMNS

    chosen = columns.lower().replace(",", " ").split() if columns else DEFAULT_COLUMNS
    rows = [name.strip() for name in (methods or "").split(",") if name.strip()]
    spread: Literal["sd", "interval"] = "sd" if sd else "interval"
    echo(str(write_report(out, chosen, spread, against=against, methods=rows, force=force)))
