"""The saved form of an ensemble: one safetensors file, with JSON in its header."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.modules import as_one, freeze, members_of
from tceem_avalanche.files import replacing
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import Component, Decoder, Encoder

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble

FORMAT_VERSION = 2
ExpertFactory: TypeAlias = Callable[[int], nn.Module]
ExpertFactories: TypeAlias = ExpertFactory | Mapping[str, ExpertFactory] | None

_FIELDS = (
    *("selector", "features", "fusion", "objective", "tasks"),
    *("input_shape", "input_dtype", "class_names", "preprocessing", "recipe"),
)


def model_file(path: str | PathLike[str]) -> Path:
    """`path`, or the model's file in it if it is a folder."""
    return Path(path, "ensemble.safetensors") if Path(path).is_dir() else Path(path)


def save(ensemble: "ExpertEnsemble", path: str | PathLike[str]) -> None:
    encoder = Encoder()
    state = {field: encoder.encode(getattr(ensemble, field), field) for field in _FIELDS}
    weights = [[member.state_dict() for member in members_of(e)] for e in ensemble.experts]
    state["experts"] = encoder.encode(weights, "An expert")
    text = json.dumps({"state": state, "components": encoder.components})
    header = {
        "format_version": str(FORMAT_VERSION),
        "ensemble": text,
        "sha256": _digest(text, encoder.tensors),
    }
    with replacing(model_file(path)) as temporary:
        temporary.touch()  # safetensors makes its file private, whatever the umask
        mode = temporary.stat().st_mode
        try:
            safetensors.torch.save_file(encoder.tensors, temporary, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        temporary.chmod(mode)


def load_into(
    ensemble: "ExpertEnsemble",
    path: str | PathLike[str],
    factories: ExpertFactories,
    plugins: Iterable[type[Component]],
) -> None:
    document, tensors = _read(model_file(path))
    with seeded("load"):  # building networks must not use up the caller's random numbers
        decoder = Decoder(document["components"], tensors, plugins)
        for field in _FIELDS:
            setattr(ensemble, field, decoder.decode(document["state"][field]))
        weights = decoder.decode(document["state"]["experts"])
        for task, members in zip(ensemble.tasks, weights, strict=True):
            rebuilt = [_rebuild(task, member, factories) for member in members]
            ensemble.experts.append(freeze(as_one(rebuilt)))


def require_model(file: Path) -> None:
    if not file.is_file():
        raise TceemError(f"There is no model at {file}. Check the path.")


def _read(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    require_model(file)
    damaged = f"{file} is damaged, or is not a saved ensemble"
    try:
        with safe_open(file, "pt") as opened:
            header = opened.metadata() or {}
            version, text = int(header["format_version"]), header["ensemble"]
            # Cloned, so that nothing stays mapped to a file that a later save replaces.
            tensors = {key: opened.get_tensor(key).clone() for key in opened.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise TceemError(f"{damaged} ({error}). Restore it from a copy.") from None
    if version > FORMAT_VERSION:
        raise TceemError(
            f"{file} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tceem-avalanche."
        )
    if header.get("sha256") != _digest(text, tensors):
        raise TceemError(f"{damaged} (its checksum is wrong). Restore it from a copy.")
    return json.loads(text), tensors


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _rebuild(task: Task, weights: dict[str, Tensor], factories: ExpertFactories) -> nn.Module:
    factory = factories.get(task.name) if isinstance(factories, Mapping) else factories
    if task.architecture is not None:
        expert = task.architecture(task.outputs, pretrained=False)
    elif factory is not None:
        expert = factory(task.outputs)
    else:
        raise TceemError(
            f"The expert of {task.name!r} is of your own class, which the file does not hold. "
            "Pass its factory: ExpertEnsemble.load(path, expert=make_model)."
        )
    try:
        expert.load_state_dict(weights)
    except RuntimeError as error:
        raise TceemError(
            f"The saved weights of {task.name!r} do not fit the model that the factory makes. "
            f"Pass the factory that it was trained with. {error}"
        ) from None
    return expert
