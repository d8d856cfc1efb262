"""Adding image files to a saved ensemble as new domains."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from tceem_avalanche import options as text_options
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.folders import looks_like_domains, read_domain, read_domains
from tceem_avalanche.data.images import ImageFiles, ImageFormat, inspect_images
from tceem_avalanche.data.pad_labels import PAD_CLASSES, looks_like_pad, with_pad_labels
from tceem_avalanche.data.records import TRAIN, Record, split_name
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.data.source import Source
from tceem_avalanche.devices import checked_device
from tceem_avalanche.ensemble import fitting, merging
from tceem_avalanche.ensemble.class_names import with_classes
from tceem_avalanche.ensemble.editing import locked
from tceem_avalanche.ensemble.fitting import Expert
from tceem_avalanche.ensemble.inputs import image_format
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast, ShiftAtMost, is_served
from tceem_avalanche.ensemble.recipe import ensemble_parts
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, as_expert_factory
from tceem_avalanche.experts.checkpoints import load_weights, read_weights
from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.modules import freeze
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
    domains = _training_records(data, lesson.domain)
    with locked(model) as file:
        created = [] if file.exists() else [f"Created a new model at {file}."]
        ensemble = _open(file, lesson)
        if lesson.max_experts:
            merging.require_in_domain_models(ensemble.records)
        for name in domains:
            _make_room(ensemble, name, lesson.replace)
        sizes = sum(task.size for task in ensemble.tasks)
        lines = [_learn(ensemble, name, records, lesson) for name, records in domains.items()]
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


def _training_records(data: Path, name: str | None) -> dict[str, list[Record]]:
    """By domain. Where the data has a split, only its training part."""
    is_named = name or not data.is_file()
    folder = data.resolve()
    folder = folder.parent if split_name(folder.name) == TRAIN else folder
    records = read_domain(data, name or folder.name) if is_named else read_domains(data)
    if name is None and data.is_dir() and looks_like_domains(records):
        raise TceemError(
            f"{data} looks like domain/class/image. Learn each domain's folder in turn; or, if "
            "its folders really are the classes, give --domain NAME."
        )
    domains: dict[str, list[Record]] = {}
    for record in records:
        if record.split in ("", TRAIN):
            domains.setdefault(record.domain, []).append(record)
    if not domains:
        raise TceemError(f"{data} has no training images. Mark some with the split train.")
    return domains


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


def _learn(ensemble: ExpertEnsemble, name: str, records: list[Record], lesson: Lesson) -> str:
    outputs = lesson.classes
    is_dnetpad = lesson.expert.lower().startswith("dnetpad")
    is_pad = is_dnetpad or looks_like_pad(records) if lesson.pad is None else lesson.pad
    is_new = not ensemble.input_shape  # which a model keeps when its only domain is replaced
    if (is_pad and is_new) or ensemble.class_names == PAD_CLASSES:
        ensemble.class_names, records = list(PAD_CLASSES), with_pad_labels(records)
        named = [Record(Path("--classes"), label) for label in outputs or PAD_CLASSES]
        outputs = [record.label for record in with_pad_labels(named)]
    images = inspect_images(records)
    if not is_new:
        shape = image_format(ensemble)
    else:
        shape = ImageFormat.suiting(images, lesson.size)
        ensemble.preprocessing = {"mean": shape.mean, "std": shape.std}
    # Like torchvision's ImageFolder, a checkpoint's outputs are in the order of the sorted names.
    outputs = outputs or sorted({record.label for record in records})
    ensemble.records, numbers = with_classes(
        ensemble.records, [*(record.label for record in records), *outputs]
    )
    inputs = ImageFiles(records, [image.digest for image in images], shape).loaded_if_small()
    source, cache = Source(inputs, torch.tensor([numbers[r.label] for r in records])), Cache()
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
    return f"Learned {name} from {len(source)} images."


def _trained(
    records: TaskSet, name: str, samples: Samples, architecture: Architecture, lesson: Lesson
) -> Expert:
    given = Training(epochs=lesson.epochs) if lesson.epochs else Training()
    training, objective = given.over(architecture.training), records.objective
    with seeded(*fitting.task_seed(records, name, lesson.seed)):
        network = architecture(len(samples.classes) + (objective.extra_outputs if objective else 0))
        loop = Loop(network.to(samples.device), training, objective)
        loop.run(samples, training.epochs_for(len(samples)))
    return Expert(freeze(network), samples.classes, architecture, loop.error)
