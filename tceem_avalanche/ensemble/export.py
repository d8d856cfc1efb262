"""An ensemble as one ONNX file."""

import json
import logging
import warnings
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import full_precision
from tceem_avalanche.ensemble.inference import Pass
from tceem_avalanche.ensemble.missing import filled
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import replacing
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.state import nbytes

_ONE_FILE_BYTES = 1.5e9


class _Graph(nn.Module):
    def __init__(self, ensemble: ExpertEnsemble) -> None:
        super().__init__()
        self.ensemble, self.panel = ensemble, ensemble.records.panel

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        records = self.ensemble.records
        inputs = filled(inputs, records.fillers) if records.fillers else inputs
        found = Pass(records, self.panel, Samples(inputs)).fuse()
        if records.operating_point:
            found = records.operating_point.applied(found, records.names)
        return found.log_probs.exp(), found.membership, found.familiarity, found.labels


def export_onnx(ensemble: ExpertEnsemble, path: str | PathLike[str]) -> None:
    """Write features, selector, experts and fusion as one graph, and check it in onnxruntime.

    The graph maps `inputs` (n, ...) to `probabilities` (n, classes), `membership` (n, tasks),
    `familiarity` (n,) and `labels` (n,). Weights past ONNX's limit of 2 GB go into PATH.data.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise TceemError(f"Export needs {error.name}: install the package's onnx extra.") from None
    (records := ensemble.records).require_trained()
    refusal = f"This ensemble, with the selector {records.routing.name}, cannot be exported"
    if TASK_LABELS in records.routing.selector.needs:
        raise TceemError(f"{refusal}: it reads task labels, which a deployed model does not have.")
    probe = torch.rand(
        7,
        *(side if side > 0 else 9 for side in ensemble.input_shape),
        generator=torch.Generator().manual_seed(0),
    )
    probe = probe.to(ensemble.device, getattr(torch, records.input_dtype))
    with full_precision():
        expected = ensemble(probe).exp().cpu().numpy()
    with replacing(Path(path)) as temporary:
        try:
            program = _trace(ensemble, probe[:3].clone())
            program.model.metadata_props["class_names"] = json.dumps(ensemble.class_names)
            program.model.metadata_props["task_names"] = json.dumps(ensemble.task_names)
            program.model.metadata_props["preprocessing"] = json.dumps(ensemble.preprocessing)
            program.save(temporary, external_data=nbytes(records) > _ONE_FILE_BYTES)
            session = onnxruntime.InferenceSession(temporary, providers=["CPUExecutionProvider"])
            found = session.run(["probabilities"], {"inputs": probe.cpu().numpy()})[0]
        except OSError:
            raise
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise TceemError(
                f"{refusal}: not all of it is plain torch operations on a batch of any length "
                f"({cause}). Use another selector, or predict from the saved model."
            ) from error
        if not np.allclose(found, expected, atol=1e-2):
            raise TceemError(f"{refusal}: onnxruntime gives other probabilities than torch.")
        for weights in temporary.parent.glob("*.data"):
            weights.replace(Path(path).resolve().with_name(weights.name))


def _trace(ensemble: ExpertEnsemble, example: Tensor) -> torch.onnx.ONNXProgram:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            free = [axis for axis, side in enumerate(ensemble.input_shape, 1) if side < 0]
            shapes = (
                {0: torch.export.Dim("batch"), **dict.fromkeys(free, torch.export.Dim.DYNAMIC)},
            )
            graph = torch.export.export(_Graph(ensemble).eval(), (example,), dynamic_shapes=shapes)
            outputs = ["probabilities", "membership", "familiarity", "labels"]
            program = torch.onnx.export(
                graph, input_names=["inputs"], output_names=outputs, verbose=False
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    return program
