"""Setting a two-class model to a rate of false alarms."""

import warnings
from typing import Any

from tceem_avalanche.ensemble import operating_point
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError, TceemWarning, listed, unknown_name
from tceem_avalanche.formats.reading import evaluation_data
from tceem_avalanche.formats.records import VALIDATION, name_key
from tceem_avalanche.options import require_share
from tceem_avalanche.verbs.answers import Answers, alarm_class
from tceem_avalanche.verbs.files import Model, as_data, editing


def threshold(
    model: Model,
    data: Any,
    labels: Any = None,
    *,
    false_alarm_rate: float,
    alarm: str | None = None,
    domain: str | None = None,
) -> str:
    """Give each domain the threshold at which it raises false alarms at this rate, and say so.

    `data` is as for `learn`, and must be new to the model: its validation part, or all of it if it
    has no split. If its domains are among the model's, only those are set. `alarm` names the class
    to detect.
    """
    require_share(false_alarm_rate, "false-alarm rate")
    held_out, _ = evaluation_data(as_data(data, labels), domain, part=VALIDATION)
    with editing(model) as ensemble:
        names = names_of(ensemble.records)
        if len(names) != 2 or ensemble.num_classes != 2:
            raise TceemError(
                f"A threshold needs a model of two classes, not {ensemble.num_classes}."
            )
        known = [name for task in ensemble.tasks for name in (task.name, *task.merged)]
        if domain is not None and name_key(domain) not in map(name_key, known):
            raise unknown_name("domain", domain, set(known))
        if (number := alarm_class(ensemble, alarm)) is None:
            raise TceemError(f"Say which class is the alarm: --alarm {' or --alarm '.join(names)}.")
        return _set(ensemble, Answers.of(ensemble, held_out), false_alarm_rate, number)


def remove_thresholds(model: Model) -> None:
    """Let the model pick the likelier class again."""
    with (
        editing(model) as ensemble,
        warnings.catch_warnings(action="ignore", category=TceemWarning),
    ):
        ensemble.records = ensemble.records.annotated(operating_point=None)


def _set(ensemble: ExpertEnsemble, answers: Answers, rate: float, alarm: int) -> str:
    records, (normal, detected) = ensemble.records, (answers.classes[n] for n in (1 - alarm, alarm))
    if strangers := answers.classes[2:]:
        raise TceemError(
            f"The data has the class {strangers[0]!r}, but the model {normal} and {detected}."
        )
    if answers.learned:
        raise TceemError(
            f"The model was trained on the samples of {answers.learned[0]!r}, or on many of them, "
            "so their rate would not hold for new ones. Give data that it has not seen."
        )
    given = set(map(name_key, answers.domains))
    named = [t.name for t in records.tasks if given & set(map(name_key, (t.name, *t.merged)))]
    odds, needed = (
        operating_point.log_odds(answers.found, alarm),
        operating_point.samples_needed(rate),
    )
    # A threshold serves the inputs that are routed to its domain, so it is fitted on those.
    routed = {
        name: answers.found.tasks == records.names.index(name) for name in named or records.names
    }
    quiet = {name: odds[rows & (answers.truth != alarm)] for name, rows in routed.items()}
    if short := [f"{name} has {len(own)}" for name, own in quiet.items() if len(own) < needed]:
        raise TceemError(
            f"A false-alarm rate of {rate:g} needs {needed:,} held-out samples of the class "
            f"{normal} in each domain. Give more, or ask for a higher rate.{listed(short)}"
        )
    thresholds = {name: operating_point.threshold_for(own, rate) for name, own in quiet.items()}
    lines = []
    for name, rows in routed.items():
        alarms, before = odds[rows & (answers.truth == alarm)], (quiet[name] > 0).float().mean()
        lines.append(
            f"{name}: {100 * rate:g}% false alarms, from {len(quiet[name])} samples of {normal!r}."
        )
        if len(alarms):
            caught = int((alarms > thresholds[name]).sum())
            lines[-1] += f" It detects {caught} of {len(alarms)} samples of {detected!r}."
        lines.append(f"  Without a threshold: {100 * before:.1f}% false alarms")
        lines[-1] += f", and {int((alarms > 0).sum())} detected." if len(alarms) else "."
    earlier = records.operating_point
    thresholds = (earlier.thresholds if earlier and earlier.alarm == alarm else {}) | thresholds
    lines += [
        f"{name} has no threshold, and picks the likelier class."
        for name in records.names
        if name not in thresholds
    ]
    point = operating_point.OperatingPoint(alarm, thresholds, records.basis)
    ensemble.records = records.annotated(operating_point=point)
    return "\n".join(lines)
