"""Which task and classes an experience stands for, in our streams and in anyone's."""

import warnings
from collections.abc import Sized
from dataclasses import replace
from itertools import count
from typing import Any

from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, TceemWarning
from tceem_avalanche.formats.names import class_spelling
from tceem_avalanche.streams.loading import source_of
from tceem_avalanche.streams.reading import content_digests, fingerprint, some_rows


def training_name(experience: Any, records: TaskSet) -> tuple[str, str]:
    """The task's name, and a digest by which the experience and its test sets are known again.

    An experience without a `task_name` always makes a new task. Its digest only has to find its
    test sets, at every evaluation, so it is the quick one.
    """
    if (name := getattr(experience, "task_name", None)) is not None:
        name = records.holder(name) or name
        return name, _origin(experience.dataset, name, records)
    names = (f"experience-{number}" for number in count(_number(experience)))
    origin = f"{_place(experience)} {fingerprint(experience.dataset)}"
    return next(name for name in names if not records.holder(name)), origin


def _origin(dataset: Any, name: str, records: TaskSet) -> str:
    """The digest of all of `dataset`, as the task `name` holds it if it has learned that data."""
    inputs, labels = content_digests(dataset)
    origin = f"inputs {inputs} labels {labels}"
    known = [own for task in records.tasks if task.name == name for own in task.origins]
    if origin in known or not known:
        return origin
    if any(own.startswith(f"inputs {inputs} ") for own in known):
        raise TceemError(
            f"{name!r} has learned these inputs with other labels, and would hold both. To correct "
            f"the labels, call strategy.model.forget({name!r}) and train again."
        )
    if (sampled := fingerprint(dataset)) in known:  # all that a file of format 3 holds
        warnings.warn(
            f"{name!r} knows its data by a few samples only. This experience has the same ones, "
            "and is skipped. If other samples or labels have changed, call "
            f"strategy.model.forget({name!r}) and train again.",
            TceemWarning,
            stacklevel=2,
        )
        return sampled
    return origin


def task_of(test_set: Any, records: TaskSet) -> str | None:
    """The learned task that a test set belongs to, if that can be told.

    Its `task_name` attribute decides. Without that, test set 3 belongs to the task that was learned
    from experience 3 of an equally long stream. If there are several, as when each month comes as
    a benchmark of its own, its benchmark or else its classes must single one out.
    """
    if hasattr(test_set, "task_name"):
        return records.holder(test_set.task_name)
    origin, number = f"{_place(test_set)} ", _number(test_set)
    train = getattr(test_set.origin_stream.benchmark, "streams", {}).get("train")
    if isinstance(train, Sized):
        if len(train) != _length(test_set):
            return None
        origin += fingerprint(train[number].dataset)  # type: ignore[index]
    found = [t for t in records.tasks if any(own.startswith(origin) for own in t.origins)]
    # Adopted tasks, and those of older files, have only their name to go by.
    named = f"experience-{number}"
    found = found or [t for t in records.tasks if not t.origins and named in (t.name, *t.merged)]
    if isinstance(train, Sized) or not found:
        return found[-1].name if found else None
    labels = set(some_rows(test_set.dataset)[1].tolist()) if len(test_set.dataset) else set()
    names = {task.name for task in found if labels.intersection(task.classes.tolist())}
    return names.pop() if len(names) == 1 else None


def stream_classes(experience: Any) -> set[int]:
    """The class numbers of the experience's whole stream, as far as it says."""
    groups = (getattr(experience, name, None) for name in ("classes_seen_so_far", "future_classes"))
    return {int(number) for group in groups for number in group or ()}


def require_same_classes(experience: Any, records: TaskSet) -> None:
    names, known = getattr(experience, "class_names", ()), records.class_names
    is_astray = any(name.isdecimal() and int(name) != n for n, name in enumerate(known))
    if is_astray and not names and not records.is_numbered:
        raise TceemError(
            f"The ensemble knows its classes by the names {known}, and numbers them from 0. This "
            "stream's labels would be taken for those numbers. Use learn and evaluate with it."
        )
    spelling = class_spelling(known, names)
    if any(spelling[new] != old for new, old in zip(names, known, strict=False)):
        raise TceemError(
            f"This stream numbers its classes {names}, but the ensemble {known}. Give the stream "
            "the same classes, or add the data with tceem learn, which matches classes by name."
        )


def described_by(experience: Any, records: TaskSet) -> TaskSet:
    """Our own streams name their classes, and read files as the command line does."""
    known, names = records.class_names, getattr(experience, "class_names", None)
    records = replace(records, is_numbered=True)
    if not names and not known:
        return records
    names = names or names_of(replace(records, class_names=[]))
    source = None if records.preprocessing else source_of(experience.dataset)
    preprocessing = source.preprocessing if source else records.preprocessing
    return replace(records, class_names=[*known, *names[len(known) :]], preprocessing=preprocessing)


def _number(experience: Any) -> int:
    return experience.logging().current_experience


def _length(experience: Any) -> int | None:
    stream = experience.origin_stream
    # A slice of a stream counts as the whole that it was cut from.
    whole = getattr(stream.benchmark, "streams", {}).get(stream.name, stream)
    return len(whole) if isinstance(whole, Sized) else None


def _place(experience: Any) -> str:
    return f"{_number(experience)}/{_length(experience)}"
