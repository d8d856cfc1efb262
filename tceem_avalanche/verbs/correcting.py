"""Putting right what a model has learned: forgetting, and renaming a class."""

from dataclasses import dataclass

from tceem_avalanche.editing.renaming import with_class_named
from tceem_avalanche.editing.undoing import record_name, without_record
from tceem_avalanche.ensemble.class_names import names_of, without_unused_classes
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import class_spelling, clean_name
from tceem_avalanche.verbs.answers import class_number
from tceem_avalanche.verbs.files import Model, editing


@dataclass(frozen=True)
class Forgotten:
    """What `forget` has taken out, and the domains that are left. It prints as one line."""

    name: str
    domains: list[str]

    def __str__(self) -> str:
        return f"Forgot {self.name}. Domains: {', '.join(self.domains)}."


@dataclass(frozen=True)
class Renamed:
    """What `rename_class` has done, and the classes that result. It prints as one line."""

    old: str
    new: str
    #: Whether the model had a class of the new name, so that the two are now one.
    is_joined: bool
    classes: list[str]

    def __str__(self) -> str:
        did = "now belongs to" if self.is_joined else "is now called"
        return f"The class {self.old} {did} {self.new}. Classes: {', '.join(self.classes)}."


def forget(model: Model, domain: str | None = None, *, record: str | None = None) -> Forgotten:
    """Take a domain or one record out of `model`, as if it had never been learned.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one, which is saved again.
    domain : goes with all its records.
    record : one alone, such as ``line/2`` for the first top-up of the domain `line`.
    """
    if (domain is None) == (record is None):
        raise TceemError("Name either a DOMAIN, or one --record such as line/2.")
    name = str(domain if record is None else record)
    with editing(model) as ensemble:
        records = ensemble.records
        records.require_trained()
        if record is not None:
            records = without_record(records, name)
        elif not records.holder(name) and name in map(record_name, records.tasks):
            raise TceemError(f"{name} is a record, not a domain. Give it as --record {name}.")
        else:
            records = without_unused_classes(records.without(name))
        if not records.tasks:
            kind = "domain" if record is None else "record"
            raise TceemError(
                f"{name!r} is the model's only {kind}. Delete the model, or use learn --replace."
            )
        ensemble.records = records
    return Forgotten(name, ensemble.task_names)


def rename_class(model: Model, old: str, new: str) -> Renamed:
    """Give a class another name. If the model has a class of that name, the two become one.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one, which is saved again.
    old, new : the names. Joining two classes cannot be undone, and removes the thresholds.
    """
    if not (name := clean_name(str(new))):
        raise TceemError("The new name is empty. Give the class one.")
    with editing(model) as ensemble:
        ensemble.records.require_trained()
        names = names_of(ensemble.records)
        number = class_number(names, old)
        if name == names[number]:
            raise TceemError(f"The class is called {name!r} already. Give it another name.")
        others = names[:number] + names[number + 1 :]
        name = class_spelling(others, [name])[name]
        ensemble.records = with_class_named(ensemble.records, number, name)
    return Renamed(names[number], name, name in others, list(ensemble.class_names))
