"""A model's answers to labelled data, beside the truth."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.overlap import overlaps
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.inputs import typed_for
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import unknown_name
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, pad_class
from tceem_avalanche.formats.records import name_key, one_spelling

#: Names that say which of two classes is the one to detect, or which is not.
_ALARMS = "attack defect defective faulty fault bad anomaly abnormal fraud spam positive yes true 1"
_NORMAL = "good ok normal healthy benign negative no false 0"


@dataclass
class Answers:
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

    @classmethod
    def of(cls, ensemble: ExpertEnsemble, data: dict[str, Labelled], **levels: Any) -> Answers:
        records = ensemble.records
        records.require_trained()
        learned = [name for name, part in data.items() if learners_of(records, part)]
        if records.class_names == PAD_CLASSES:
            data = {name: part.as_pad() for name, part in data.items()}
        known = names_of(records)
        spelling = one_spelling(
            [*known, *(label for part in data.values() for label in part.classes)]
        )
        classes = list(dict.fromkeys([*known, *spelling.values()]))
        numbers = {name: number for number, name in enumerate(classes)}
        numbers = {label: numbers[name] for label, name in spelling.items()}
        stored = input_format(records.input_shape, records.preprocessing)
        sources = [typed_for(records, part.source(stored, numbers)) for part in data.values()]
        parts = [ensemble.predict(source.samples(ensemble.device), **levels) for source in sources]
        return cls(
            classes,
            list(data),
            torch.repeat_interleave(torch.tensor(list(map(len, sources)))),
            torch.cat([source.labels for source in sources]),
            [kind for part in data.values() for kind in part.attack_type],
            Prediction(*(part.cpu() for part in vars(Prediction.joined(parts)).values())),
            learned,
        )


def learners_of(records: TaskSet, data: Labelled) -> list[str]:
    """The tasks that were trained on `data`, wholly or in good part."""
    origin, digests = data.digest, data.inputs.digests()
    return [
        task.name
        for task in records.tasks
        if origin in task.origins or any(overlaps(tally, digests) for tally in task.tallies)
    ]


def alarm_class(ensemble: ExpertEnsemble, named: str | None) -> int | None:
    """Which of a model's two classes is the one to detect; None if nothing says."""
    names = names_of(ensemble.records)
    keys = list(map(name_key, names))
    if named is not None:
        if (key := name_key(pad_class(named) if names == PAD_CLASSES else str(named))) not in keys:
            raise unknown_name("class", named, names)
        return keys.index(key)
    if point := ensemble.records.operating_point:
        return point.alarm
    votes = {n for n, key in enumerate(keys) if key in map(name_key, _ALARMS.split())}
    votes |= {1 - n for n, key in enumerate(keys) if key in map(name_key, _NORMAL.split())}
    return votes.pop() if len(votes) == 1 else None
