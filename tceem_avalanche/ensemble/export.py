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
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import replacing
from tceem_avalanche.selectors.references import TASK_LABELS


class _Graph(nn.Module):
    def __init__(self, ensemble: ExpertEnsemble) -> None:
        super().__init__()
        self.ensemble, self.panel = ensemble, ensemble.records.panel

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        found = Pass(self.ensemble.records, self.panel, Samples(inputs)).fuse()
        return found.log_probs.exp(), found.membership


def export_onnx(ensemble: ExpertEnsemble, path: str | PathLike[str]) -> None:
    """Write features, selector, experts and fusion as one graph, and check it in onnxruntime.

    The graph maps `inputs` (n, ...) to `probabilities` (n, classes) and `membership` (n, tasks).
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
    probe = torch.rand(7, *ensemble.input_shape, generator=torch.Generator().manual_seed(0))
    probe = probe.to(ensemble.device, getattr(torch, records.input_dtype))
    with full_precision():
        expected = ensemble(probe).exp().cpu().numpy()
    with replacing(Path(path)) as temporary:
        try:
            program = _trace(ensemble, probe[:3].clone())
            program.model.metadata_props["class_names"] = json.dumps(ensemble.class_names)
            program.model.metadata_props["task_names"] = json.dumps(ensemble.task_names)
            program.model.metadata_props["preprocessing"] = json.dumps(ensemble.preprocessing)
            temporary.write_bytes(program.model_proto.SerializeToString())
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


def _trace(ensemble: ExpertEnsemble, example: Tensor) -> torch.onnx.ONNXProgram:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            shapes = ({0: torch.export.Dim("batch")},)
            graph = torch.export.export(_Graph(ensemble).eval(), (example,), dynamic_shapes=shapes)
            outputs = ["probabilities", "membership"]
            program = torch.onnx.export(
                graph, input_names=["inputs"], output_names=outputs, verbose=False
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    return program
