"""Exporting a model, saved or in memory."""

from os import PathLike
from pathlib import Path

from tceem_avalanche.ensemble import export
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.files import located, require_not_among
from tceem_avalanche.verbs.files import Model, opened


def export_onnx(ensemble: Model, path: str | PathLike[str]) -> None:
    """Write the whole model as one ONNX graph, and check it in onnxruntime."""
    if not isinstance(ensemble, ExpertEnsemble):
        require_not_among(Path(path), [located(ensemble)])
    export.export_onnx(opened(ensemble), path)
