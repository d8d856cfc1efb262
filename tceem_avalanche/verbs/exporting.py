"""Exporting a model, saved or in memory."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tceem_avalanche.files import located, require_not_among

if TYPE_CHECKING:
    from tceem_avalanche.verbs.files import Model


def export_onnx(ensemble: Model, path: str | PathLike[str]) -> None:
    """Write the whole model as one ONNX graph, and check it in onnxruntime."""
    if isinstance(ensemble, str | PathLike):
        require_not_among(Path(path), [located(ensemble)])

    # Only here, so that a mistake is found without torch.
    from tceem_avalanche.formats.onnx import export
    from tceem_avalanche.verbs.files import opened

    export.export_onnx(opened(ensemble), path)
