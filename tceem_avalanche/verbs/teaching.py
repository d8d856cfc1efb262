"""Adding one domain's labelled data to a model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.editing.undoing import contradictions, record_name
from tceem_avalanche.ensemble.class_names import names_of, with_classes
from tceem_avalanche.ensemble.inputs import typed_for
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast, ShiftAtMost
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, TceemWarning
from tceem_avalanche.experts.architectures import DNetPAD, as_expert_factory
from tceem_avalanche.experts.checkpoints import load_weights, read_weights
from tceem_avalanche.experts.training import Training
from tceem_avalanche.formats.fingerprints import Fingerprint, Recogniser
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, pad_class
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.experts import Expert, adopted
from tceem_avalanche.learning.plain_loop import trained_in_plain_loop
from tceem_avalanche.seeding import seeded
from tceem_avalanche.verbs.answers import format_of, learners_of
from tceem_avalanche.verbs.learn_options import LearnOptions


@dataclass(frozen=True)
class LearnedDomain:
    """What `learn` did with one domain's data. It prints as a few sentences."""

    name: str
    #: "learned", "topped up", "known" if it had learned this very data, or "served" if skipped.
    outcome: Literal["learned", "topped up", "known", "served"]
    #: How many samples the data has, and what they are, such as "rows".
    size: int
    noun: str
    #: On so many held-out samples, a model of this data alone had this accuracy.
    held_out: int = 0
    accuracy: float | None = None
    notes: tuple[str, ...] = ()
    #: The lines about classes that are new or missing.
    changes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.outcome == "known":
            return f"{self.name} has learned these {self.noun} already, so nothing was added."
        if self.outcome == "served":
            return f"The model serves {self.name} already, so no expert was added."
        did = (
            f"Learned {self.name} from"
            if self.outcome == "learned"
            else f"Topped up {self.name} with"
        )
        sentences = [f"{did} {self.size} {self.noun}."]
        if self.accuracy is not None:
            share = f"{100 * self.accuracy:.1f}% of {self.held_out}"
            sentences.append(f"Held-out accuracy: {share}, from this data alone.")
        return "\n".join([" ".join([*sentences, *self.notes]), *self.changes])


def teach(
    ensemble: ExpertEnsemble, name: str, data: Labelled, options: LearnOptions
) -> LearnedDomain:
    """Give `ensemble` a record for `data`, if it needs one."""
    before, recogniser = ensemble.records, Recogniser(data)
    report = LearnedDomain(name, "known", len(data), data.inputs.noun)
    own = (task for task in before.tasks if task.name == name)
    if any(recogniser.is_same(format_of(before, task), task.origins) for task in own):
        return report
    if name in learners_of(before, recogniser):
        raise TceemError(
            f"{name} has learned many of these {data.inputs.noun} already, and they would count "
            "twice. Give only the new ones, or learn the domain anew from all with --replace."
        )
    records, samples, outputs = _read(ensemble, data, options)
    known_by = Fingerprint(
        data, input_format(samples.shape, samples.table or records.preprocessing)
    )
    draft = Draft(
        records,
        name,
        samples,
        as_expert_factory(options.expert),
        options.seed,
        origins=(known_by.origin,),
        tallies=known_by.tallies,
        is_balanced=options.balanced,
    )
    tests = (AccuracyAtLeast, options.skip_if_accuracy), (ShiftAtMost, options.skip_if_shift)
    if draft.is_served([test(level) for test, level in tests if level is not None]):
        return replace(report, outcome="served")
    with seeded(options.seed, name):
        draft.prepare("--epochs" if options.epochs else "--checkpoint" * bool(options.checkpoint))
        expert = _expert(draft, outputs, options)
    records = draft.joined(expert)
    task, ensemble.records = records.tasks[-1], draft.capped(records, options.max_experts)
    if before.holder(name) and (clauses := contradictions(draft.base, name, draft.samples)):
        undo = f" To undo this top-up: tceem forget MODEL --record {record_name(task)}"
        message = f"These labels contradict what {name} has learned: {'; '.join(clauses[:3])}."
        warnings.warn(message + undo * (task in ensemble.tasks), TceemWarning, stacklevel=2)
    return replace(
        report,
        outcome="topped up" if before.holder(name) else "learned",
        held_out=task.held_out,
        accuracy=task.held_out_accuracy if len(task.seen) > 1 else None,
        notes=tuple(_notes(task)),
        changes=tuple(_changes(before, [records.class_names[n] for n in task.seen.tolist()])),
    )


def _read(
    ensemble: ExpertEnsemble, data: Labelled, options: LearnOptions
) -> tuple[TaskSet, Samples, list[int]]:
    """The records with this data's classes and format, its samples, and a checkpoint's classes."""
    records, outputs = ensemble.records, options.classes
    is_dnetpad = isinstance(as_expert_factory(options.expert), DNetPAD)
    is_pad = is_dnetpad or data.looks_like_pad if options.pad is None else options.pad
    is_new = not records.input_dtype  # which a model keeps when its only domain is replaced
    if (is_pad and is_new) or records.class_names == PAD_CLASSES:
        records, data = replace(records, class_names=list(PAD_CLASSES)), data.as_pad()
        outputs = list(map(pad_class, outputs or PAD_CLASSES))
    stored = None if is_new else input_format(records.input_shape, records.preprocessing)
    choose = data.own_format if records.has_own_formats else data.format_for
    shape = choose(stored, options.size, colour=options.checkpoint is None)
    # Like torchvision's ImageFolder, a checkpoint's outputs are in the order of the sorted names.
    outputs = outputs or sorted(data.classes)
    records = replace(records, preprocessing=shape.preprocessing)
    records, numbers = with_classes(records, data.classes, outputs, beside=data.source_classes)
    source = typed_for(records, data.source(shape, numbers))
    samples = source.samples(ensemble.device, Cache())
    return records, samples, [numbers[label] for label in outputs]


def _expert(draft: Draft, outputs: list[int], options: LearnOptions) -> Expert:
    if options.checkpoint is None:
        given = Training(epochs=options.epochs) if options.epochs else Training()
        return draft.train(lambda: trained_in_plain_loop(draft, given))
    architecture, count = draft.architecture, len(outputs)
    network = architecture(count, pretrained=False) if architecture else draft.factory(count)
    load_weights(network, read_weights(options.checkpoint))
    return adopted(network, draft.samples, outputs, architecture)


def _notes(task: Task) -> Iterator[str]:
    if len(task.seen) == 1:
        yield "They are of one class, so no accuracy can be measured."
    elif not task.held_out:
        yield "They are too few to hold any out for a check."
    elif task.is_adopted:
        yield "The checkpoint may have seen them."
    if task.adapters:
        yield "It got adapters."


def _changes(before: TaskSet, classes: list[str]) -> list[str]:
    """Names that do not match are easily overlooked, as with ok and cracked for good and defect."""
    known = sorted({number for task in before.tasks for number in task.classes.tolist()})
    earlier = [names_of(before)[n] for n in known]
    new, lacking = (
        [c for c in classes if c not in earlier],
        [c for c in earlier if c not in classes],
    )
    lines = [
        ("  New classes" if earlier else "  Classes", new),
        ("  Missing from this data", lacking),
    ]
    return [f"{title}: {_some(names)}." for title, names in lines if names]


def _some(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
