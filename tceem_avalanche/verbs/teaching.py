"""Adding one domain's labelled data to a model."""

from dataclasses import replace

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.editing import merging
from tceem_avalanche.ensemble.class_names import names_of, with_classes
from tceem_avalanche.ensemble.inputs import typed_for
from tceem_avalanche.ensemble.missing import for_learning
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast, ShiftAtMost, is_served
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, DNetPAD, as_expert_factory
from tceem_avalanche.experts.checkpoints import load_weights, read_weights
from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.modules import freeze, ready_to_train
from tceem_avalanche.experts.training import Training
from tceem_avalanche.formats.fingerprints import Fingerprint, Recogniser
from tceem_avalanche.formats.input_format import input_format, is_table
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, pad_class
from tceem_avalanche.inference import predicting
from tceem_avalanche.learning import fitting
from tceem_avalanche.learning.adapting import adaptation
from tceem_avalanche.learning.fitting import Expert
from tceem_avalanche.seeding import seeded
from tceem_avalanche.verbs.answers import learners_of
from tceem_avalanche.verbs.learn_options import LearnOptions

_TRIAL_ROWS = 20_000


def teach(ensemble: ExpertEnsemble, name: str, data: Labelled, lesson: LearnOptions) -> list[str]:
    """Give `ensemble` a record for `data`, if it needs one. Returns what was done, in sentences."""
    before, recogniser = ensemble.records, Recogniser(data)
    stored = input_format(before.input_shape, before.preprocessing)
    if any(recogniser.is_same(stored, t.origins) for t in before.tasks if t.name == name):
        return [f"{name} has learned these {data.inputs.noun} already, so nothing was added."]
    if name in (learners := learners_of(before, recogniser)):
        raise TceemError(
            f"{name} has learned many of these {data.inputs.noun} already, and they would count "
            "twice. Give only the new ones, or learn the domain anew from all with --replace."
        )
    records, samples, outputs = _read(ensemble, data, lesson)
    fitting.require_learnable(records, name, samples)
    samples, fillers = for_learning(samples, is_table(records.preprocessing))
    tests = (AccuracyAtLeast, lesson.skip_if_accuracy), (ShiftAtMost, lesson.skip_if_shift)
    preconditions = [test(level) for test, level in tests if level is not None]
    if preconditions and all(
        is_served(ExpertEnsemble.of(records), samples, p) for p in preconditions
    ):
        return [f"The model serves {name} already, so no expert was added."]
    with seeded(lesson.seed, name):
        expert, checked = _expert(records, name, samples, outputs, lesson)
    if learners:
        checked = f"There is no held-out accuracy, since {learners[0]} has learned many of them."
    known_by = Fingerprint(data, input_format(samples.shape, records.preprocessing))
    about = {
        "origins": (known_by.origin,),
        "fillers": tuple(fillers),
        "tallies": known_by.tallies,
    }
    records = fitting.with_task(records, name, samples, expert, lesson.seed, **about)
    own = None if expert.architecture else as_expert_factory(lesson.expert)
    ensemble.records = merging.capped(
        records, lesson.max_experts or len(records.tasks), own, lesson.seed
    )
    did = f"Topped up {name} with" if before.holder(name) else f"Learned {name} from"
    classes = [records.class_names[number] for number in samples.classes.tolist()]
    return [f"{did} {len(samples)} {data.inputs.noun}. {checked}", *_changes(before, classes)]


def _read(
    ensemble: ExpertEnsemble, data: Labelled, lesson: LearnOptions
) -> tuple[TaskSet, Samples, list[int]]:
    """The records with this data's classes and format, its samples, and a checkpoint's classes."""
    records, outputs = ensemble.records, lesson.classes
    is_dnetpad = isinstance(as_expert_factory(lesson.expert), DNetPAD)
    is_pad = is_dnetpad or data.looks_like_pad if lesson.pad is None else lesson.pad
    is_new = not records.input_dtype  # which a model keeps when its only domain is replaced
    if (is_pad and is_new) or records.class_names == PAD_CLASSES:
        records, data = replace(records, class_names=list(PAD_CLASSES)), data.as_pad()
        outputs = list(map(pad_class, outputs or PAD_CLASSES))
    stored = None if is_new else input_format(records.input_shape, records.preprocessing)
    shape = data.format_for(stored, lesson.size, colour=lesson.checkpoint is None)
    # Like torchvision's ImageFolder, a checkpoint's outputs are in the order of the sorted names.
    outputs = outputs or sorted(data.classes)
    records = replace(records, preprocessing=shape.preprocessing)
    records, numbers = with_classes(records, data.classes, outputs, beside=data.source_classes)
    source = typed_for(records, data.source(shape, numbers))
    samples = source.samples(ensemble.device, Cache())
    return records, samples, [numbers[label] for label in outputs]


def _expert(
    records: TaskSet, name: str, samples: Samples, outputs: list[int], lesson: LearnOptions
) -> tuple[Expert, str]:
    """The frozen expert, and how a trial of the model did on samples that it had not seen."""
    make = as_expert_factory(lesson.expert)
    architecture = None
    if isinstance(make, Architecture):
        make = architecture = fitting.prepared(records, make, samples, lesson.seed)
    rest, held_out = samples.split()
    if lesson.checkpoint is not None:
        network = (
            architecture(len(outputs), pretrained=False) if architecture else make(len(outputs))
        )
        load_weights(network, read_weights(lesson.checkpoint))
        expert = fitting.adopted(network, samples, outputs, architecture)
        checked = _trial(records, name, rest, held_out, expert, lesson.seed)
        return expert, checked + " The checkpoint may have seen them." * bool(len(held_out))
    given = Training(epochs=lesson.epochs) if lesson.epochs else Training()
    training, objective = given.over(getattr(make, "training", {})), records.objective
    adapters = adaptation(architecture, samples, is_plain=objective is None)
    network = ready_to_train(
        make(len(samples.classes) + (objective.extra_outputs if objective else 0)), samples
    )
    loop = Loop(network, samples.classes, training.make_optimizer, training.batch, objective)
    # The held-out samples join in the last quarter of the epochs, after the trial.
    epochs = training.epochs_for(len(samples))
    late = epochs // 4 or min(1, epochs - 1)
    loop.run(rest, epochs - late)
    expert = Expert(network, samples.classes, architecture)
    if adapters:  # they are kept as they were tested, and never train on the held-out samples
        expert = adapters.of(expert)
    elif len(held_out):
        expert = replace(expert, error=expert.error_on(held_out), tested_on=len(held_out))
    checked = _trial(records, name, rest, held_out, expert, lesson.seed)
    loop.run(samples if late else held_out, late or 1)
    checked += " It got adapters." * bool(adapters)
    return replace(expert, network=freeze(expert.network)), checked


def _trial(
    records: TaskSet, name: str, rest: Samples, held_out: Samples, expert: Expert, seed: int
) -> str:
    if not len(held_out):
        return "They are too few to hold any out for a check."
    if len(records.class_names) < 2:
        return "The model has one class so far, so an accuracy would say nothing."
    if records.routing.selector.uses_features and not records.features.is_fixed:
        # Tuning a second extractor would double the time.
        whose, wrong = "Its expert's held-out", expert.error_on(held_out)
    else:
        trial = fitting.with_task(records, name, rest.at_most(_TRIAL_ROWS), expert, seed)
        found = predicting.predict(trial, held_out).labels
        whose, wrong = "Held-out", float((found != held_out.labels).float().mean())
    return f"{whose} accuracy: {100 * (1 - wrong):.1f}% of {len(held_out)}."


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
