"""An ensemble as one ONNX file."""

import json
import logging
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import full_precision
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.tables import completed, own_columns
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import has_mark, replacing, require_writable
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.predicting import answered
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.references import TASK_LABELS
from tceem_avalanche.state import nbytes

_ONE_FILE_BYTES = 1.5e9
_LOGGERS = "torch.onnx", "onnxscript", "onnx_ir"
_OUTPUTS = ["probabilities", "membership", "familiarity", "labels"]


class _Graph(nn.Module):
    def __init__(self, ensemble: ExpertEnsemble) -> None:
        super().__init__()
        self.ensemble, self.parts = ensemble, derived(ensemble.records)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        records = self.ensemble.records
        found = answered(Batch(records, self.parts, completed(records, Samples(inputs))))
        if records.operating_point:
            found = records.operating_point.applied(found, records.names)
        return _outputs(found)


def _outputs(found: Prediction) -> tuple[Tensor, ...]:
    return found.log_probs.exp(), found.membership, found.familiarity, found.labels


def export_onnx(ensemble: ExpertEnsemble, path: Path, inputs: Sequence[Path], force: bool) -> None:
    """Write features, selector, experts and fusion as one graph, and check it in onnxruntime.

    The graph maps `inputs` (n, ...) to `probabilities` (n, classes), `membership` (n, tasks),
    `familiarity` (n,) and `labels` (n,). Weights past ONNX's limit of 2 GB go into PATH.data,
    for which `inputs` and `force` are those of `require_writable`.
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
    weights = path.resolve().with_name(f"{path.resolve().name}.data")
    if is_large := nbytes(records) > _ONE_FILE_BYTES:
        # Weights have no mark of their own, but an earlier export beside them names them.
        is_earlier = path.is_file() and has_mark(path, re.escape(os.fsencode(weights.name)))
        require_writable(weights, None, inputs, force or is_earlier)
    with seeded("export"), full_precision():
        probe = _probe(records).to(ensemble.device, getattr(torch, records.input_dtype))
        expected = _outputs(ensemble.predict(probe))
    with replacing(path) as temporary:
        try:
            program = _trace(ensemble, probe[:3].clone())
            for key, value in _metadata(records).items():
                program.model.metadata_props[key] = json.dumps(value)
            program.save(temporary, external_data=is_large)
            session = onnxruntime.InferenceSession(temporary, providers=["CPUExecutionProvider"])
            found = session.run(_OUTPUTS, {"inputs": probe.cpu().numpy()})
        except OSError:
            raise
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise TceemError(
                f"{refusal}: not all of it is plain torch operations on a batch of any length "
                f"({cause}). torch.cdist, len() of a batch and branches on values are usual "
                "causes. Replace those, use another selector, or predict from the saved model."
            ) from error
        for name, theirs, ours in zip(_OUTPUTS, found, expected, strict=True):
            close = np.isclose(theirs, ours.cpu().numpy(), rtol=0, atol=1e-2, equal_nan=True)
            # Rounding may tip a near tie, as between two labels.
            if (~close.reshape(len(probe), -1).all(1)).sum() > max(1, len(probe) // 16):
                raise TceemError(f"{refusal}: onnxruntime and torch differ in the {name}.")
        if is_large:
            temporary.with_name(weights.name).replace(weights)


def _metadata(records: TaskSet) -> dict[str, Any]:
    shape = input_format(records.input_shape, records.preprocessing)
    inputs = {"shape": records.input_shape, "dtype": records.input_dtype}
    return {
        "class_names": names_of(records),
        "task_names": records.names,
        "preprocessing": {**inputs, **shape.described},
    }


def _probe(records: TaskSet) -> Tensor:
    """Inputs near the tasks' own: far from all, every answer is 0 or 1 whatever the graph does."""
    shape = [side if side > 0 else 9 for side in records.input_shape]
    count = 64 if math.prod(shape) < 2**14 else 7
    if records.fillers:
        columns = own_columns(records, records.tasks) or [torch.arange(shape[0])] * len(
            records.tasks
        )
        parts = []
        for task, own in zip(records.tasks, columns, strict=True):
            for filler in task.fillers:
                noise = torch.randn(count, len(filler.mean)).to(filler.mean)
                parts.append(noise.new_zeros(count, *shape))
                parts[-1][:, own] = filler.guess(filler.mean + filler.spread * noise)
        rows = torch.cat(parts)
        rows = rows[torch.randperm(len(rows))[:count]]
        rows[::2][torch.rand_like(rows[::2]) < 0.3] = math.nan
        return rows
    if not getattr(torch, records.input_dtype).is_floating_point:
        modules = [module for task in records.tasks for module in task.expert.modules()]
        words = [m.num_embeddings for m in modules if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
        return torch.randint(min(words, default=2), (count, *shape))
    sketches = [s for t in records.tasks for s in t.sketches if len(s.mean) == math.prod(shape)]
    if not sketches:
        return torch.rand(count, *shape)
    rows = torch.cat([sketches[i].sample(1) for i in torch.randint(len(sketches), (count,))])
    blend = torch.linspace(0, 0.5, count).to(rows)[:, None]
    return rows.lerp(rows.roll(1, 0), blend).view(count, *shape)


def _trace(ensemble: ExpertEnsemble, example: Tensor) -> torch.onnx.ONNXProgram:
    from onnx_ir.passes import common
    from onnxscript.optimizer import fold_constants

    free = [axis for axis, side in enumerate(ensemble.input_shape, 1) if side < 0]
    shapes = ({0: torch.export.Dim("batch"), **dict.fromkeys(free, torch.export.Dim.DYNAMIC)},)
    with _quiet_tracer(), torch.no_grad():
        graph = torch.export.export(_Graph(ensemble).eval(), (example,), dynamic_shapes=shapes)
        # The exporter's search for patterns is slow, and onnxruntime has its own when it loads.
        program = torch.onnx.export(
            graph, input_names=["inputs"], output_names=_OUTPUTS, verbose=False, optimize=False
        )
        assert program is not None
        common.InlinePass()(program.model)
        fold_constants(program.model)
        common.RemoveUnusedNodesPass()(program.model)
        common.DeduplicateHashedInitializersPass()(program.model)
    # Torch notes on each node where it came from, which may name paths of this machine.
    common.ClearMetadataAndDocStringPass()(program.model)
    return program


@contextmanager
def _quiet_tracer() -> Iterator[None]:
    """Without its log, its warnings, or the stack that it would collect for each operation."""
    from torch.fx import config

    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    before, config.do_not_emit_stack_traces = config.do_not_emit_stack_traces, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        config.do_not_emit_stack_traces = before
        for logger, level in levels.items():
            logger.setLevel(level)
