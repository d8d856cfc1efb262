"""An ensemble as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Callable, Hashable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble import shortlist
from tceem_avalanche.ensemble.fusion import mix
from tceem_avalanche.ensemble.inference import Inference
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.base import Features
from tceem_avalanche.files import replacing
from tceem_avalanche.selectors.per_task import selector_name
from tceem_avalanche.selectors.references import TASK_LABELS


class _Traced(Samples):
    """One batch of any length: nothing here depends on how many rows it has."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__(inputs)
        self._results: dict[Hashable, Any] = {}

    def batches(self, size: int | None = None) -> Iterator[Tensor]:
        yield self._inputs

    def chunks(self, size: int) -> Iterator[Samples]:
        yield self

    def features_of(self, extractor: Features) -> Tensor:
        inputs = self._inputs if extractor.base is None else self.features_of(extractor.base)
        return self.once(extractor.key, lambda: extractor(inputs))

    def once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


class _Graph(nn.Module):
    def __init__(self, ensemble: ExpertEnsemble) -> None:
        super().__init__()
        self.ensemble = ensemble

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        fusion, samples = self.ensemble.fusion, _Traced(inputs)
        tasks = list(range(len(self.ensemble.tasks)))
        inference = Inference(self.ensemble, samples, tasks)
        scores = inference.scores
        if shortlist.applies(self.ensemble, tasks):  # no faster here, but the answers must agree
            rough = shortlist.rough_task_scores(self.ensemble, samples, tasks)
            scores = scores.where(shortlist.on_list(rough), -torch.inf)
        evidence = inference.evidence(scores)
        log_membership = fusion.task_logits(evidence).log_softmax(1)
        votes = fusion.votes(inference.expert_votes(), evidence)
        return mix(log_membership, votes).exp(), log_membership.exp()


def export_onnx(ensemble: ExpertEnsemble, path: str | PathLike[str]) -> None:
    """Write features, selector, experts and fusion as one graph, and check it in onnxruntime.

    The graph maps `inputs` (n, ...) to `probabilities` (n, classes) and `membership` (n, tasks).
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise TceemError(f"Export needs {error.name}: install the package's onnx extra.") from None
    ensemble.require_trained()
    refusal = (
        f"This ensemble, with the selector {selector_name(ensemble.selector)}, cannot be exported"
    )
    if TASK_LABELS in ensemble.selector.needs:
        raise TceemError(f"{refusal}: it reads task labels, which a deployed model does not have.")
    probe = torch.rand(7, *ensemble.input_shape, generator=torch.Generator().manual_seed(0))
    probe = probe.to(ensemble.device, getattr(torch, ensemble.input_dtype))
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
