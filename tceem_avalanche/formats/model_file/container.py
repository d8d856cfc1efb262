"""One safetensors file, with JSON, a format version and a checksum in its header."""

import hashlib
import json
from collections.abc import Iterable
from os import PathLike
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import located, replacing, require_model
from tceem_avalanche.formats.model_file.encoding import Decoder, Encoder
from tceem_avalanche.formats.model_file.migrations import migrated
from tceem_avalanche.formats.model_file.schema import FORMAT_VERSION, Document, require_declared
from tceem_avalanche.state import Component


def write(path: str | PathLike[str], state: dict[str, Any]) -> None:
    encoder = Encoder()
    encoded = {name: encoder.encode(value, name) for name, value in state.items()}
    document: Document = {"state": encoded, "components": encoder.components}
    require_declared(document)
    text = json.dumps(document)
    header = {
        "format_version": str(FORMAT_VERSION),
        "ensemble": text,
        "sha256": checksum(text, encoder.tensors),
    }
    with replacing(located(path)) as temporary:
        temporary.touch()  # safetensors makes its file private, whatever the umask
        mode = temporary.stat().st_mode
        try:
            safetensors.torch.save_file(encoder.tensors, temporary, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        temporary.chmod(mode)


def read(path: str | PathLike[str], plugins: Iterable[type[Component]]) -> dict[str, Any]:
    """The state that `write` was given, in today's format whichever the file has."""
    require_model(file := located(path))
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
    if header.get("sha256") != checksum(text, tensors):
        raise TceemError(f"{damaged} (its checksum is wrong). Restore it from a copy.")
    document = migrated(json.loads(text), tensors, version)
    require_declared(document)
    decoder = Decoder(document["components"], tensors, plugins)
    return {name: decoder.decode(value) for name, value in document["state"].items()}


def checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
