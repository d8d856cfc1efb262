"""tceem evaluate and tceem threshold."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tceem_avalanche.cli.arguments import Confidence, Device, Familiarity, Force, Margin, Model
from tceem_avalanche.cli.column_roles import (
    Categories,
    DomainColumn,
    Ignore,
    Label,
    Subject,
    Weight,
    headers_in,
)
from tceem_avalanche.cli.early import importing, require_models, require_paths, require_reports
from tceem_avalanche.cli.printing import echo, print_tables
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import EVALUATION_JSON, EVALUATION_PAGE, located
from tceem_avalanche.options import require_share

Data = Annotated[Path, Argument(help="Labelled data: a folder, a manifest or a table.")]
Domain = Annotated[str | None, Option(help="Take all of DATA as this one domain.")]
Alarm = Annotated[str | None, Option(help="Of two classes, the one to detect. [default: by name]")]
Normal = Annotated[str | None, Option(help="The class that is no alarm; every other one is.")]


def evaluate(
    model: Model,
    data: Data,
    json: Annotated[Path | None, Option(help="Also write the figures to this file.")] = None,
    html: Annotated[Path | None, Option(help="Also write a page, with pictures.")] = None,
    domain: Domain = None,
    alarm: Alarm = None,
    normal: Normal = None,
    min_confidence: Confidence = 0.0,
    min_margin: Margin = 0.0,
    min_familiarity: Familiarity = 0.0,
    device: Device = "cpu",
    force: Force = False,
    label: Label = None,
    domain_column: DomainColumn = None,
    subject: Subject = None,
    weight: Weight = None,
    ignore: Ignore = None,
    categories: Categories = None,
) -> None:
    """Score MODEL on the test part of DATA, or on all of it if it has no split."""
    require_models(model)
    require_paths(data)
    require_reports((json, EVALUATION_JSON), (html, EVALUATION_PAGE), [located(model), data], force)

    with importing():
        from tceem_avalanche.devices import checked_device
        from tceem_avalanche.ensemble.model import ExpertEnsemble
        from tceem_avalanche.report.evaluation import evaluation_tables
        from tceem_avalanche.verbs.evaluating import evaluate

        ensemble = ExpertEnsemble.load(model, device=checked_device(device))  # it may import timm
    result = evaluate(
        ensemble,
        data,
        domain=domain,
        alarm=alarm,
        normal=normal,
        min_confidence=min_confidence,
        min_margin=min_margin,
        min_familiarity=min_familiarity,
        label=label,
        domain_column=domain_column,
        subject=subject,
        weight=weight,
        ignore=headers_in(ignore),
        categories=headers_in(categories),
    )
    print_tables(evaluation_tables(result))
    if json is not None:
        result.write_json(json, force=force)
    if html is not None:
        result.write_html(html, force=force)


def threshold(
    model: Model,
    data: Annotated[Path | None, Argument(help="Labelled data that MODEL has not seen.")] = None,
    false_alarm_rate: Annotated[float | None, Option(help="As a share: 0.002 is 0.2%.")] = None,
    alarm: Alarm = None,
    normal: Normal = None,
    domain: Domain = None,
    pooled: Annotated[
        bool, Option("--pooled", help="One threshold for all domains, from all their samples.")
    ] = False,
    remove: Annotated[bool, Option("--remove", help="Pick the likeliest class again.")] = False,
    label: Label = None,
    domain_column: DomainColumn = None,
    subject: Subject = None,
    weight: Weight = None,
    ignore: Ignore = None,
    categories: Categories = None,
) -> None:
    """Set each domain of MODEL to a rate of false alarms, on held-out DATA."""
    require_models(model)
    if remove:
        roles = label, domain_column, subject, weight, ignore, categories
        if pooled or any(roles) or (data, false_alarm_rate, alarm, normal, domain) != (None,) * 5:
            raise TceemError("--remove takes all thresholds away. Give it MODEL and nothing else.")
        with importing():
            from tceem_avalanche.verbs.thresholds import remove_thresholds

        remove_thresholds(model)
        echo(f"{model} has no thresholds.")
        return
    if data is None or false_alarm_rate is None:
        raise TceemError("Give held-out DATA and a --false-alarm-rate, such as 0.05 for 5%.")
    require_share(false_alarm_rate, "false-alarm rate")
    require_paths(data)

    with importing():
        from tceem_avalanche.verbs.thresholds import threshold

    result = threshold(
        model,
        data,
        false_alarm_rate=false_alarm_rate,
        alarm=alarm,
        normal=normal,
        domain=domain,
        pooled=pooled,
        label=label,
        domain_column=domain_column,
        subject=subject,
        weight=weight,
        ignore=headers_in(ignore),
        categories=headers_in(categories),
    )
    echo(result)
