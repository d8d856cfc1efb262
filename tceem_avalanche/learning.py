"""Adding image files to a saved ensemble as new domains."""

from dataclasses import dataclass, replace
from pathlib import Path

from tceem_avalanche import options as text_options
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.formats import input_format
from tceem_avalanche.data.labelled import Labelled
from tceem_avalanche.data.pad_labels import PAD_CLASSES, pad_class
from tceem_avalanche.data.reading import training_data
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import checked_device
from tceem_avalanche.ensemble import fitting, merging
from tceem_avalanche.ensemble.class_names import with_classes
from tceem_avalanche.ensemble.editing import locked
from tceem_avalanche.ensemble.fitting import Expert
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast, ShiftAtMost, is_served
from tceem_avalanche.ensemble.recipe import ensemble_parts
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, as_expert_factory
from tceem_avalanche.experts.checkpoints import load_weights, read_weights
from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.modules import freeze, ready_to_train
from tceem_avalanche.experts.training import Training
from tceem_avalanche.seeding import seeded


@dataclass(frozen=True)
class Lesson:
    """The options of ``tceem learn``."""

    domain: str | None = None
    replace: bool = False
    selector: str | None = None
    expert: str = "auto"
    checkpoint: Path | None = None
    classes: list[str] | None = None
    epochs: int | None = None
    size: int | None = None
    pad: bool | None = None
    skip_if_accuracy: float | None = None
    skip_if_shift: float | None = None
    max_experts: int | None = None
    seed: int = 0
    device: str = "cpu"


def learn_into(model: Path, data: Path, lesson: Lesson) -> list[str]:
    """Create or extend the model, all or nothing. Returns what was done, a line per domain."""
    checked_device(lesson.device)
    if lesson.classes and not lesson.checkpoint:
        raise TceemError("--classes names a checkpoint's outputs. Give --checkpoint with it.")
    if lesson.replace and (lesson.skip_if_accuracy, lesson.skip_if_shift) != (None, None):
        raise TceemError("--replace always trains. Leave out the --skip-if options.")
    domains = training_data(data, lesson.domain)
    with locked(model) as file:
        created = [] if file.exists() else [f"Created a new model at {file}."]
        ensemble = _open(file, lesson)
        if lesson.max_experts:
            merging.require_in_domain_models(ensemble.records)
        for name in domains:
            _make_room(ensemble, name, lesson.replace)
        sizes = sum(task.size for task in ensemble.tasks)
        lines = [_learn(ensemble, name, part, lesson) for name, part in domains.items()]
        if sum(task.size for task in ensemble.tasks) > sizes:
            ensemble.save(file)
    return [*created, *lines, f"Domains in {model}: {', '.join(ensemble.task_names)}."]


def _make_room(ensemble: ExpertEnsemble, name: str, replace: bool) -> None:
    if ensemble.records.holder(name) is None:
        return
    if not replace:
        raise TceemError(
            f"The model has a domain {name!r} already. Name this one with --domain, or learn it "
            "anew from these images alone with --replace."
        )
    if (task := ensemble.tasks[ensemble.records.positions([name])[0]]).merged:
        raise TceemError(
            f"{task.name!r} is a merged domain, and replacing {name!r} would lose its other parts. "
            "Forget it as a whole, or name this one with --domain."
        )
    ensemble.forget(name)


def _open(file: Path, lesson: Lesson) -> ExpertEnsemble:
    names, options = text_options.parse(lesson.selector) if lesson.selector else ([], {})
    parts = ensemble_parts(":".join(names), options)
    if "expert" in parts:
        raise TceemError("Name the expert with --expert, not among the selector's options.")
    fresh = ExpertEnsemble(**{role: part.create() for role, part in parts.items()})
    recipe = {role: part.describe()["name"] for role, part in parts.items()}
    recipe |= {f"{role}.{k}": v for role, p in parts.items() for k, v in p.options.items()}
    fresh.records = replace(fresh.records, recipe=recipe)
    if not file.exists():
        return fresh.to(lesson.device)
    ensemble = ExpertEnsemble.load(file, device=lesson.device)
    if (lesson.selector and ensemble.records.recipe != recipe) or (
        lesson.size and lesson.size != ensemble.input_shape[-1]
    ):
        raise TceemError(
            "A model keeps its selector and image size. Leave out --selector and --size."
        )
    return ensemble


def _learn(ensemble: ExpertEnsemble, name: str, data: Labelled, lesson: Lesson) -> str:
    outputs = lesson.classes
    is_dnetpad = lesson.expert.lower().startswith("dnetpad")
    is_pad = is_dnetpad or data.looks_like_pad if lesson.pad is None else lesson.pad
    is_new = not ensemble.input_shape  # which a model keeps when its only domain is replaced
    if (is_pad and is_new) or ensemble.class_names == PAD_CLASSES:
        ensemble.class_names, data = list(PAD_CLASSES), data.as_pad()
        outputs = list(map(pad_class, outputs or PAD_CLASSES))
    stored = None if is_new else input_format(ensemble.input_shape, ensemble.preprocessing)
    shape = data.format_for(stored, lesson.size, colour=lesson.checkpoint is None)
    ensemble.preprocessing = shape.preprocessing
    # Like torchvision's ImageFolder, a checkpoint's outputs are in the order of the sorted names.
    outputs = outputs or sorted(data.classes)
    ensemble.records, numbers = with_classes(ensemble.records, [*data.classes, *outputs])
    source, cache = data.source(shape, numbers), Cache()
    samples = source.samples(ensemble.device, cache)
    fitting.require_learnable(ensemble.records, name, samples)
    tests = (AccuracyAtLeast, lesson.skip_if_accuracy), (ShiftAtMost, lesson.skip_if_shift)
    preconditions = [test(level) for test, level in tests if level is not None]
    if preconditions and all(is_served(ensemble, samples, test) for test in preconditions):
        return f"The model serves {name} already, so no expert was added."
    expert = as_expert_factory(lesson.expert)
    assert isinstance(expert, Architecture)
    known = ensemble.records
    architecture = fitting.prepared(known, expert, samples, lesson.seed)
    if lesson.checkpoint is None:
        trained = _trained(known, name, samples, architecture, lesson)
    else:
        network = architecture(len(outputs), pretrained=False)
        load_weights(network, read_weights(lesson.checkpoint))
        trained = fitting.adopted(network, samples, [numbers[c] for c in outputs], architecture)
    known = fitting.with_task(known, name, samples, trained, lesson.seed)
    ensemble.records = merging.capped(
        known, lesson.max_experts or len(known.tasks), None, lesson.seed
    )
    return f"Learned {name} from {len(source)} {data.inputs.noun}."


def _trained(
    records: TaskSet, name: str, samples: Samples, architecture: Architecture, lesson: Lesson
) -> Expert:
    given = Training(epochs=lesson.epochs) if lesson.epochs else Training()
    training, objective = given.over(architecture.training), records.objective
    with seeded(*fitting.task_seed(records, name, lesson.seed)):
        network = architecture(len(samples.classes) + (objective.extra_outputs if objective else 0))
        loop = Loop(
            ready_to_train(network, samples), training.make_optimizer, training.batch, objective
        )
        loop.run(samples, training.epochs_for(len(samples)))
    return Expert(freeze(network), samples.classes, architecture, loop.error)
