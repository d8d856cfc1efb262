"""Exporting a model, saved or in memory."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tceem_avalanche.files import ONNX_EXPORT, FilePath, located, require_writable

if TYPE_CHECKING:
    from tceem_avalanche.verbs.files import Model


def export_onnx(ensemble: Model, path: FilePath, *, force: bool = False) -> None:
    """Write the whole model as one ONNX graph, and check it in onnxruntime.

    Parameters
    ----------
    ensemble : an `ExpertEnsemble`, or the path of a saved one.
    path : the file to write. It may replace an earlier export.
    force : lets it replace any other file too, except the saved `ensemble`.
    """
    inputs = [located(ensemble)] if isinstance(ensemble, str | PathLike) else []
    require_writable(Path(path), ONNX_EXPORT, inputs, force)

    # Only here, so that a mistake is found without torch.
    from tceem_avalanche.formats.onnx import export
    from tceem_avalanche.verbs.files import opened

    export.export_onnx(opened(ensemble), Path(path), inputs, force)
