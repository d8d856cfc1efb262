"""Setting a model to a rate of false alarms."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.operating_point import (
    OperatingPoint,
    log_odds,
    samples_needed,
    threshold_for,
)
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, TceemWarning, listed, unknown_name
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.names import VALIDATION, name_key
from tceem_avalanche.formats.reading import evaluation_data
from tceem_avalanche.options import require_share
from tceem_avalanche.verbs.answers import Answers, normal_class
from tceem_avalanche.verbs.files import Data, Labels, Model, as_data, editing


@dataclass(frozen=True)
class DomainThreshold:
    """One domain's threshold, and what it does to the held-out samples that resemble the domain."""

    #: The log-odds of an alarm above which one is raised.
    log_odds: float
    #: The normal samples, and how many of them raise an alarm with the threshold and without.
    normal_samples: int
    false_alarms: int
    false_alarms_before: int
    #: The same for the samples of the other classes.
    alarm_samples: int
    detected: int
    detected_before: int


@dataclass(frozen=True)
class Thresholds:
    """What `threshold` has set. It prints as a few lines for each domain."""

    false_alarm_rate: float
    #: The class that is no alarm, and those that are.
    normal: str
    alarms: list[str]
    #: Whether all domains got one threshold.
    pooled: bool
    domains: dict[str, DomainThreshold]
    #: The model's domains that have no threshold.
    unset: list[str]

    def __str__(self) -> str:
        rate, lines = f"{100 * self.false_alarm_rate:g}% false alarms", []
        if self.pooled:
            count = sum(own.normal_samples for own in self.domains.values())
            lines.append(f"All domains together: {rate}, from {count} samples of {self.normal!r}.")
        alarm = repr(self.alarms[0]) if len(self.alarms) == 1 else "the other classes"
        for name, own in self.domains.items():
            if not own.normal_samples:
                lines.append(f"{name}: no sample of {self.normal!r} shows its own rate.")
                continue
            if self.pooled:
                rate = f"{100 * own.false_alarms / own.normal_samples:.1f}% false alarms"
            now = f"{name}: {rate}, from {own.normal_samples} samples of {self.normal!r}."
            share = own.false_alarms_before / own.normal_samples
            before = f"  Without a threshold: {100 * share:.1f}% false alarms"
            if own.alarm_samples:
                now += f" It detects {own.detected} of {own.alarm_samples} samples of {alarm}."
                before += f", and {own.detected_before} detected"
            lines += [now, f"{before}."]
        lines += [f"{name} has no threshold, and picks the likeliest class." for name in self.unset]
        return "\n".join(lines)


def threshold(
    model: Model,
    data: Data,
    labels: Labels | None = None,
    *,
    false_alarm_rate: float,
    alarm: str | None = None,
    normal: str | None = None,
    domain: str | None = None,
    pooled: bool = False,
    label: str | None = None,
    domain_column: str | None = None,
    subject: str | None = None,
    weight: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
) -> Thresholds:
    """Give each domain the threshold at which it raises false alarms at this rate.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one, which is saved again.
    data, labels : as for `learn`, but new to the model. The validation part is used, or all of it
        if it has no split. If its domains are among the model's, only those are set.
    false_alarm_rate : the share of normal samples that may raise an alarm, such as 0.05.
    alarm : of two classes, the one to detect. By default their names say.
    normal : the class that is no alarm. Every other one is.
    domain : takes all of `data` as this domain of the model.
    pooled : sets one threshold for all domains, from all samples. The rate then holds for a mix of
        domains like that of `data`, and not in each.
    label, domain_column, subject, weight, ignore, categories : the roles of a table's columns, as
        for `learn`. Every row counts once here, whatever its weight.
    """
    roles = ColumnRoles(label, domain_column, subject, weight, ignore, categories)
    require_share(false_alarm_rate, "false-alarm rate")
    held_out, _ = evaluation_data(as_data(data, labels), domain, VALIDATION, roles)
    with editing(model) as ensemble:
        records, names = ensemble.records, names_of(ensemble.records)
        if ensemble.num_classes < 2:
            raise TceemError("A threshold needs a normal class and another. Learn both first.")
        if domain is not None and not _domains_among(records, [domain]):
            raise unknown_name("domain", domain, records.names)
        if (number := normal_class(ensemble, normal, alarm)) is None:
            raise TceemError(
                "Say which class is no alarm, with --normal and one of these:" + listed(names)
            )
        # Without the thresholds that it has, of which stale ones would ask for this very command.
        answers = Answers.of(ExpertEnsemble.of(records.annotated(operating_point=None)), held_out)
        _require_usable(answers, names)
        return _set(ensemble, answers, false_alarm_rate, number, pooled)


def remove_thresholds(model: Model) -> None:
    """Let `model`, an ensemble or the path of a saved one, pick the likeliest class again."""
    with (
        editing(model) as ensemble,
        warnings.catch_warnings(action="ignore", category=TceemWarning),
    ):
        ensemble.records = ensemble.records.annotated(operating_point=None)


def _domains_among(records: TaskSet, given: list[str]) -> list[str]:
    """The model's domains that have one of the `given` names, or were merged from one that had."""
    keys = set(map(name_key, given))
    named = (t.name for t in records.tasks if keys & set(map(name_key, (t.name, *t.merged))))
    return list(dict.fromkeys(named))


def _require_usable(answers: Answers, names: list[str]) -> None:
    if strangers := answers.classes[len(names) :]:
        raise TceemError(
            f"The data has the class {strangers[0]!r}, which the model lacks. Leave those samples "
            f"out, or give them one of its classes:{listed(names)}"
        )
    if answers.learned:
        raise TceemError(
            f"The model was trained on the samples of {answers.learned[0]!r}, or on many of them, "
            "so their rate would not hold for new ones. Give data that it has not seen."
        )


def _set(
    ensemble: ExpertEnsemble, answers: Answers, rate: float, normal: int, pooled: bool
) -> Thresholds:
    records, found = ensemble.records, answers.found
    odds, is_normal = log_odds(found, normal), answers.truth == normal
    names = records.names if pooled else _domains_among(records, answers.domains) or records.names
    # A threshold serves the inputs that are routed to its domain, so it is fitted on those.
    routed = {name: found.tasks == records.names.index(name) for name in names}
    fitted_on = {name: odds[is_normal & (rows | pooled)] for name, rows in routed.items()}
    _require_enough(fitted_on, int(is_normal.sum()), rate, answers.classes[normal])
    raised_before, domains = found.log_probs.argmax(1) != normal, {}
    for name, rows in routed.items():
        level = threshold_for(fitted_on[name], rate)
        normals, alarms = rows & is_normal, rows & ~is_normal
        domains[name] = DomainThreshold(
            log_odds=level,
            normal_samples=int(normals.sum()),
            false_alarms=int((odds[normals] > level).sum()),
            false_alarms_before=int(raised_before[normals].sum()),
            alarm_samples=int(alarms.sum()),
            detected=int((odds[alarms] > level).sum()),
            detected_before=int(raised_before[alarms].sum()),
        )
    earlier = records.operating_point
    levels = dict(earlier.thresholds) if earlier and earlier.normal == normal else {}
    levels |= {name: own.log_odds for name, own in domains.items()}
    point = OperatingPoint(normal, levels, records.basis)
    ensemble.records = records.annotated(operating_point=point)
    return Thresholds(
        false_alarm_rate=rate,
        normal=answers.classes[normal],
        alarms=[name for number, name in enumerate(answers.classes) if number != normal],
        pooled=pooled,
        domains=domains,
        unset=[name for name in records.names if name not in levels],
    )


def _require_enough(fitted_on: dict[str, Tensor], total: int, rate: float, normal: str) -> None:
    needed = samples_needed(rate)
    need = f"A false-alarm rate of {rate:g} needs {needed:,} held-out samples of the class {normal}"
    if total < needed:
        raise TceemError(f"{need}, but there are {total:,}. Give more, or ask for a higher rate.")
    if short := [f"{name} has {len(own)}" for name, own in fitted_on.items() if len(own) < needed]:
        raise TceemError(
            f"{need} in each domain. Give more, ask for a higher rate, or set one threshold for "
            f"all domains with --pooled.{listed(short)}"
        )
