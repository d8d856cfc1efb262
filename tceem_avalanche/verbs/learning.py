"""Creating a model from labelled data, or adding the data to one."""

from pathlib import Path
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche.devices import checked_device
from tceem_avalanche.editing import merging
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.labelled import Labelled, note_alike_classes
from tceem_avalanche.formats.reading import is_default_name, training_data
from tceem_avalanche.formats.records import name_key
from tceem_avalanche.verbs.files import Model, as_data, locked
from tceem_avalanche.verbs.lesson import Lesson
from tceem_avalanche.verbs.parts import with_parts
from tceem_avalanche.verbs.teaching import teach


def learn(model: Model, data: Any, labels: Any = None, **options: Any) -> str:
    """Add each domain of `data` to `model`, all or nothing, and say what was done.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one, which is created if there is none.
    data : a folder, a manifest, a table as a file or a DataFrame, or an array of inputs.
    labels : for an array, the class of each input.
    options : those of ``tceem learn``, such as `domain`. `expert` may also be your own
        ``(num_classes) -> nn.Module``.
    """
    lesson, data = Lesson(**text_options.checked(Lesson, options, "learn")), as_data(data, labels)
    checked_device(lesson.device or "cpu")
    domains = training_data(data, lesson.domain)
    are_meant = bool(lesson.domain) or not is_default_name(data, list(domains))
    if isinstance(model, ExpertEnsemble):
        working = ExpertEnsemble.of(model.records).to(lesson.device or model.device)
        working, lesson = with_parts(working, lesson)
        lines = _learn_all(working, domains, lesson, are_meant)
        model.records = working.records
        return "\n".join([*lines, f"Domains: {', '.join(model.to(working.device).task_names)}."])
    with locked(Path(model)) as file:
        lines = [] if file.exists() else [f"Created a new model at {file}."]
        own = None if isinstance(lesson.expert, str) else lesson.expert
        ensemble, lesson = with_parts(
            ExpertEnsemble() if lines else ExpertEnsemble.load(file, expert=own), lesson
        )
        tasks = ensemble.to(lesson.device or "cpu").tasks
        lines += _learn_all(ensemble, domains, lesson, are_meant)
        if ensemble.tasks != tasks:
            ensemble.save(file)
    return "\n".join([*lines, f"Domains in {model}: {', '.join(ensemble.task_names)}."])


def _learn_all(
    ensemble: ExpertEnsemble, domains: dict[str, Labelled], lesson: Lesson, are_meant: bool
) -> list[str]:
    if lesson.max_experts:
        merging.require_in_domain_models(ensemble.records)
    known = {name_key(name): name for t in ensemble.tasks for name in (t.name, *t.merged)}
    domains = {known.get(name_key(name), name): data for name, data in domains.items()}
    for name in domains:
        _make_room(ensemble, name, lesson.replace, are_meant)
    holder = ensemble.records.holder
    lines = [
        line
        for n, data in domains.items()
        for line in teach(ensemble, holder(n) or n, data, lesson)
    ]
    given = {name for data in domains.values() for name in data.classes}
    note_alike_classes(name for name in ensemble.class_names if name in given)
    return lines


def _make_room(ensemble: ExpertEnsemble, name: str, anew: bool, is_meant: bool) -> None:
    """A name that only a folder or a file gave may clash by chance, and tops nothing up."""
    if (holder := ensemble.records.holder(name)) is None or (is_meant and not anew):
        return
    if not anew:
        raise TceemError(
            f"The model has a domain {name!r} already. Top it up with --domain {name}, give "
            "--domain another name, or learn it anew from this data alone with --replace."
        )
    if any(task.merged for task in ensemble.tasks if task.name == holder):
        raise TceemError(
            f"{holder!r} is a merged domain, and replacing {name!r} would lose its other parts. "
            "Forget it as a whole, or name this one with --domain."
        )
    ensemble.forget(name)
