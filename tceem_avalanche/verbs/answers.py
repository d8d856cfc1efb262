"""A model's answers to labelled data, beside the truth."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tceem_avalanche.data.source import Source
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.inputs import typed_for
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.formats.fingerprints import Recogniser
from tceem_avalanche.formats.input_format import Format, input_format
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.names import class_spelling, name_key
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, pad_class

#: Names that say which of two classes is the one to detect, or which is not.
_ALARMS = "attack defect defective faulty fault bad anomaly abnormal fraud spam positive yes true 1"
_NORMAL = "good ok normal healthy benign negative no false 0"


@dataclass
class Answers:
    """What a model says about labelled data, with all its domains laid end to end."""

    #: The model's classes, then those that only the data has.
    classes: list[str]
    #: The data's domains, and for each sample the number of its domain and of its class.
    domains: list[str]
    domain: Tensor
    truth: Tensor
    attack_types: list[str]
    found: Prediction
    #: The domains of the data that the model has been trained on, wholly or in good part.
    learned: list[str]
    #: Each domain's inputs, as the model got them.
    sources: list[Source]

    @classmethod
    def of(cls, ensemble: ExpertEnsemble, data: dict[str, Labelled], **levels: float) -> Answers:
        """The answers to `data`, by domain. `levels` are those of `ExpertEnsemble.predict`."""
        records = ensemble.records
        records.require_trained()
        learned = [name for name, part in data.items() if learners_of(records, Recogniser(part))]
        if records.class_names == PAD_CLASSES:
            data = {name: part.as_pad() for name, part in data.items()}
        known = names_of(records)
        if len(known) < 2:
            raise TceemError(
                f"The model knows only the class {known[0]!r}, so no figure would say anything. "
                "Learn another class first."
            )
        spelling = class_spelling(known, [c for part in data.values() for c in part.classes])
        classes = list(dict.fromkeys([*known, *spelling.values()]))
        numbers = {name: number for number, name in enumerate(classes)}
        numbers |= {label: numbers[name] for label, name in spelling.items()}
        stored = input_format(records.input_shape, records.preprocessing)
        sources = [typed_for(records, part.source(stored, numbers)) for part in data.values()]
        parts = [ensemble.predict(source.samples(ensemble.device), **levels) for source in sources]  # type: ignore[arg-type]
        return cls(
            classes,
            list(data),
            torch.repeat_interleave(torch.tensor(list(map(len, sources)))),
            torch.cat([source.labels for source in sources]),
            [kind for part in data.values() for kind in part.attack_type],
            Prediction(*(part.cpu() for part in vars(Prediction.joined(parts)).values())),
            learned,
            sources,
        )


def learners_of(records: TaskSet, data: Recogniser) -> list[str]:
    """The tasks that were trained on `data`, wholly or in good part."""
    return [
        task.name
        for task in records.tasks
        if data.overlaps(format_of(records, task), task.origins, task.tallies, task.size)
    ]


def format_of(records: TaskSet, task: Task) -> Format:
    """How `task` read its data."""
    return input_format(records.input_shape, task.table or records.preprocessing)


def normal_class(ensemble: ExpertEnsemble, normal: str | None, alarm: str | None) -> int | None:
    """The number of the class that is no alarm; None if nothing says.

    The caller may name it as `normal`, or name the other of two classes as `alarm`. Otherwise the
    model's thresholds say, or else the names of its two classes.
    """
    names = names_of(ensemble.records)
    if normal is not None and alarm is not None:
        raise TceemError("--normal makes every other class an alarm. Leave out --alarm.")
    if normal is not None:
        return class_number(names, normal)
    if alarm is not None:
        if len(names) != 2:
            raise TceemError(
                f"--alarm needs a model of two classes, not {len(names)}. Name the class that is "
                "no alarm with --normal."
            )
        return 1 - class_number(names, alarm)
    if point := ensemble.records.thresholds:
        return point.normal
    if len(names) != 2:
        return None
    keys = list(map(name_key, names))
    votes = {1 - n for n, key in enumerate(keys) if key in map(name_key, _ALARMS.split())}
    votes |= {n for n, key in enumerate(keys) if key in map(name_key, _NORMAL.split())}
    return votes.pop() if len(votes) == 1 else None


def class_number(names: list[str], name: str) -> int:
    """Where `name` stands among a model's class `names`, as it is or in another spelling."""
    wanted = pad_class(name) if names == PAD_CLASSES else str(name)
    if wanted in names:
        return names.index(wanted)
    alike = [number for number, own in enumerate(names) if name_key(own) == name_key(wanted)]
    if len(alike) != 1:
        raise unknown_name("class", name, names)
    return alike[0]
