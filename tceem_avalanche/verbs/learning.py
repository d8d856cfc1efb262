"""Creating a model from labelled data, or adding the data to one."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Self

from torch import nn

from tceem_avalanche import options as text_options
from tceem_avalanche.devices import checked_device
from tceem_avalanche.editing import merging
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.formats.labelled import Labelled, note_alike_classes
from tceem_avalanche.formats.names import name_key
from tceem_avalanche.formats.reading import Data, Labels, is_default_name, training_data
from tceem_avalanche.formats.table_rows import TableRows
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.verbs.files import Model, as_data, locked
from tceem_avalanche.verbs.learn_options import LearnOptions
from tceem_avalanche.verbs.parts import with_parts
from tceem_avalanche.verbs.teaching import LearnedDomain, teach


class LearnResult(str):
    """What `learn` did. It is also the text that ``tceem learn`` prints.

    Attributes
    ----------
    learned : for each domain of the data, what was done with it.
    domains : the names of all the model's domains afterwards.
    is_new_file : whether the model's file was created.
    """

    learned: dict[str, LearnedDomain]
    domains: list[str]
    is_new_file: bool

    @classmethod
    def of(
        cls,
        lines: list[str],
        learned: dict[str, LearnedDomain],
        domains: list[str],
        is_new_file: bool,
    ) -> Self:
        result = cls("\n".join(lines))
        result.learned, result.domains, result.is_new_file = learned, domains, is_new_file
        return result


def learn(
    model: Model,
    data: Data,
    labels: Labels | None = None,
    *,
    domain: str | None = None,
    label: str | None = None,
    domain_column: str | None = None,
    subject: str | None = None,
    weight: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    replace: bool = False,
    selector: str | None = None,
    expert: str | Callable[[int], nn.Module] = LearnOptions.expert,
    checkpoint: str | PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    epochs: int | None = None,
    backbone: str | None = None,
    size: int | None = None,
    pad: bool | None = None,
    skip_if_accuracy: float | None = None,
    skip_if_shift: float | None = None,
    max_experts: int | None = None,
    balanced: bool = False,
    seed: int = 0,
    device: str | None = None,
) -> LearnResult:
    """Add each domain of `data` to `model`, all or nothing, and say what was done.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one, which is created if there is none.
    data : a folder, a manifest, or a table as a file or a DataFrame. With `labels`, the inputs
        alone: a DataFrame, an array (n, ...), or a list of images.
    labels : the class of each input, (n,).
    domain : the name under which all of `data` is learned. One that the model has is topped up.
        By default the data names its domains.
    label, domain_column, subject : the headers of the columns that hold each row's class, its
        domain, and what it comes from, such as a patient. By default the usual headers tell.
    weight : the column that says how much each row counts. By default ``sample_weight``.
    ignore : columns that are not to be read.
    categories : inputs that are categories, even where they are written as numbers.
    replace : learn a domain that the model has anew, from `data` alone.
    selector : for a new model, a name with options, as in ``lof:features=pixels``.
    expert : a name such as ``mlp`` or ``timm/NAME``, or your own ``(num_classes) -> nn.Module``.
    checkpoint : trained weights of `expert`, which are adopted in place of training.
    classes : the class of each of the checkpoint's outputs. By default the sorted class names.
    epochs : of the expert's training. By default 4, or more for small data.
    backbone : for a new model, ``timm/NAME``.
    size : a new model's image side in pixels, and its backbone's resolution.
    pad : whether a new model detects presentation attacks. By default the labels tell.
    skip_if_accuracy : add nothing if the model reaches this accuracy on the data, from 0 to 1.
    skip_if_shift : add nothing if the data's shift is at most this, from 0 to 1.
    max_experts : merge the closest experts beyond this number.
    balanced : treat a domain's classes as equally likely, however often each occurs.
    seed : with the domain's name, fixes all random numbers.
    device : where to train, such as ``cuda``. By default that of an ensemble, or the CPU.
    """
    arguments = locals()
    given = {field.name: arguments[field.name] for field in fields(LearnOptions)}
    options = LearnOptions(**text_options.checked(LearnOptions, given, "learn"))
    checked_device(options.device or "cpu")
    source = as_data(data, labels)
    domains = training_data(source, options.domain, options)
    are_meant = bool(options.domain or options.domain_column) or not is_default_name(
        source, list(domains)
    )
    if isinstance(model, ExpertEnsemble):
        file, is_new, place = None, False, ""
        ensemble = ExpertEnsemble.of(model.records).to(options.device or model.device)
        ensemble, options = with_parts(ensemble, options)
        learned = _learn_all(ensemble, domains, options, are_meant)
        model.records = ensemble.records
        model.to(ensemble.device)
    else:
        with locked(Path(model)) as file:
            is_new, place = not file.exists(), f" in {model}"
            own = None if isinstance(options.expert, str) else options.expert
            ensemble = ExpertEnsemble() if is_new else ExpertEnsemble.load(file, expert=own)
            ensemble, options = with_parts(ensemble, options)
            tasks = ensemble.to(options.device or "cpu").tasks
            learned = _learn_all(ensemble, domains, options, are_meant)
            if ensemble.tasks != tasks:
                ensemble.save(file)
    lines = [f"Created a new model at {file}."] if is_new else []
    lines += [*map(str, learned.values()), *_columns_taken(ensemble, next(iter(domains.values())))]
    lines.append(f"Domains{place}: {', '.join(ensemble.task_names)}.")
    return LearnResult.of(lines, learned, ensemble.task_names, is_new)


def _columns_taken(ensemble: ExpertEnsemble, data: Labelled) -> list[str]:
    lines = [f"Columns: {data.roles}."] if data.roles else []
    shape = input_format(ensemble.input_shape, ensemble.preprocessing)
    if isinstance(data.inputs, TableRows) and isinstance(shape, TableFormat):
        lines.append(f"Inputs: {shape.summary}.")
    return lines


def _learn_all(
    ensemble: ExpertEnsemble, domains: dict[str, Labelled], options: LearnOptions, are_meant: bool
) -> dict[str, LearnedDomain]:
    if options.max_experts:
        merging.require_in_domain_models(ensemble.records)
    known = {name_key(name): name for t in ensemble.tasks for name in (t.name, *t.merged)}
    domains = {known.get(name_key(name), name): data for name, data in domains.items()}
    for name in domains:
        _make_room(ensemble, name, options.replace, are_meant)
    holder = ensemble.records.holder
    learned = {
        name: teach(ensemble, holder(name) or name, data, options) for name, data in domains.items()
    }
    given = {name for data in domains.values() for name in data.classes}
    note_alike_classes(name for name in ensemble.class_names if name in given)
    return learned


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
