"""Whether unlabelled inputs have moved away from those that a model has learned."""

import json
from collections.abc import Sequence
from dataclasses import InitVar, asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.ensemble.class_names import names_of
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.errors import TceemError, listed
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.files import (
    DRIFT_JSON,
    DRIFT_PAGE,
    FilePath,
    printable,
    require_writable,
    writing_text,
)
from tceem_avalanche.formats.input_format import is_table
from tceem_avalanche.formats.unlabelled import Unlabelled
from tceem_avalanche.options import require_share
from tceem_avalanche.progress import track
from tceem_avalanche.report.drift import (
    ColumnDrift,
    DomainDrift,
    Findings,
    Test,
    UnfamiliarInput,
    drift_page,
    drift_tables,
)
from tceem_avalanche.report.formats import to_markdown
from tceem_avalanche.report.model_page import small_image
from tceem_avalanche.verbs.drift_comparisons import (
    SHARE,
    answer_drift,
    column_drift,
    familiarity_p_value,
    look_drift,
)
from tceem_avalanche.verbs.evaluating import UNFAMILIAR
from tceem_avalanche.verbs.files import Data, Model, opened, paths_among
from tceem_avalanche.verbs.prediction_rows import batches_of

_LEAST_FAMILIAR = 24


@dataclass
class Drift(Findings):
    """What `drift` returns: the fields of `Findings`, which print as tables."""

    #: The files that were read, which no report may replace.
    files: InitVar[Sequence[Path]] = ()
    #: The image of each of the `least_familiar`, if the inputs are images.
    images: InitVar[Sequence[Image.Image]] = ()

    def __post_init__(self, files: Sequence[Path], images: Sequence[Image.Image]) -> None:
        self._files, self._images = files, images

    def __str__(self) -> str:
        return "\n".join([*map(to_markdown, drift_tables(self)), self.verdict])

    def write_json(self, path: FilePath, *, force: bool = False) -> None:
        """Write the figures. `path` may be an earlier such file; another only with `force`."""
        require_writable(Path(path), DRIFT_JSON, self._files, force)
        with writing_text(Path(path)) as file:
            json.dump(asdict(self), file, indent=1, allow_nan=False)

    def write_html(self, path: FilePath, *, force: bool = False) -> None:
        """Write the page. `path` may be an earlier such page; another file only with `force`."""
        require_writable(Path(path), DRIFT_PAGE, self._files, force)
        with writing_text(Path(path)) as file:
            file.write(drift_page(self, self._images))


def drift(model: Model, inputs: Data, *, false_alarm_rate: float = 0.05) -> Drift:
    """Test whether unlabelled `inputs` differ from the learned ones by more than chance explains.

    The inputs may come from any mix of the model's domains. Those that cannot be read are listed
    in the result, and left out of the tests.

    Parameters
    ----------
    model : an `ExpertEnsemble`, or the path of a saved one. It stays as it is.
    inputs : as for `predict`. They are taken to be independent of each other.
    false_alarm_rate : how often, at most, inputs like the learned ones may be reported as drift.
    """
    require_share(false_alarm_rate, "false-alarm rate")
    ensemble = opened(model)
    ensemble.records.require_trained()
    records, given = ensemble.records, batches_of(ensemble, inputs)
    read = _Reading(ensemble, given)
    found, level = read.found, SHARE * false_alarm_rate
    tests: dict[Test, float | None] = {}
    tests["familiarity"] = familiarity_p_value(records, found, UNFAMILIAR)
    tests["answers"], answers = answer_drift(records, found, level)
    columns: list[ColumnDrift] = []
    if read.rows:
        tests["columns"], columns = column_drift(records, found, torch.cat(read.rows), level)
    elif read.image_statistics:
        tests["look"], columns = look_drift(records, found, np.concat(read.image_statistics), level)
    p_values = {test: min(1.0, p / SHARE) for test, p in tests.items() if p is not None}
    if not p_values:
        raise TceemError(
            f"A model with the selector {records.routing.name} keeps nothing to compare these "
            "inputs with. Learn one with the default selector."
        )
    sources = inputs if isinstance(inputs, list | tuple) else [inputs]
    classes, least = names_of(records), read.least_familiar
    return Drift(
        has_drifted=min(p_values.values()) < false_alarm_rate,
        p_values=p_values,
        false_alarm_rate=false_alarm_rate,
        inputs=len(found.labels),
        unreadable=read.unreadable,
        unfamiliar=_unfamiliar(found.familiarity),
        unfamiliar_below=UNFAMILIAR,
        domains={
            name: DomainDrift(inputs=len(own), unfamiliar=_unfamiliar(own))
            for place, name in enumerate(records.names)
            if len(own := found.familiarity[found.tasks == place])
        },
        answers=answers,
        columns=columns,
        least_familiar=[
            UnfamiliarInput(
                input=one.name,
                domain=records.names[found.tasks[one.number]],
                answer=classes[found.labels[one.number]],
                familiarity=one.familiarity,
            )
            for one in least
        ],
        files=paths_among(model, *sources, *given.files),
        images=[one.image for one in least if one.image is not None],
    )


class _Input(NamedTuple):
    familiarity: float
    #: Its place among the inputs that could be read.
    number: int
    name: str
    image: Image.Image | None


class _Reading:
    """One pass over the inputs, which keeps a table's rows but only a few images."""

    def __init__(self, ensemble: ExpertEnsemble, given: Unlabelled) -> None:
        self.unreadable: dict[str, str] = {}
        self.rows: list[Tensor] = []
        self.image_statistics: list[np.ndarray] = []
        self.least_familiar: list[_Input] = []
        parts, done = [], 0
        for batch in track(given.batches, "Classifying", given.batch_count):
            named = [
                (_name(given.columns, cells), error)
                for cells, error in zip(batch.names, batch.errors, strict=True)
            ]
            self.unreadable |= {name: printable(error) for name, error in named if error}
            if not len(batch.tensor):
                continue
            found = ensemble.predict(batch.tensor)
            parts.append(Prediction(*(value.cpu() for value in vars(found).values())))
            if is_table(ensemble.preprocessing):
                self.rows.append(batch.tensor.cpu())
            elif input_kind(batch.tensor.shape[1:]) != "vector":
                self.image_statistics.append(image_statistics(batch.tensor).cpu().numpy())
            names = [name for name, error in named if not error]
            self._keep_least_familiar(parts[-1].familiarity, batch.tensor, names, done)
            done += len(names)
        if not parts:
            causes = [f"{name} ({cause})" for name, cause in self.unreadable.items()]
            raise TceemError(f"There is no input that can be read.{listed(causes)}")
        self.found = Prediction.joined(parts)

    def _keep_least_familiar(
        self, familiarity: Tensor, inputs: Tensor, names: list[str], start: int
    ) -> None:
        if familiarity.isnan().any():
            return
        for row in familiarity.argsort(stable=True)[:_LEAST_FAMILIAR].tolist():
            image = small_image(inputs[row].cpu().numpy()) if self.image_statistics else None
            self.least_familiar.append(
                _Input(float(familiarity[row]), start + row, names[row], image)
            )
        self.least_familiar = sorted(self.least_familiar)[:_LEAST_FAMILIAR]


def _name(headers: list[str], cells: Sequence[object]) -> str:
    """Such as ``photos/1.png``, or ``row 7, part_id A113``."""
    pairs = zip(headers, cells, strict=True)
    return printable(", ".join(str(c) if h == "path" else f"{h} {c}" for h, c in pairs))


def _unfamiliar(familiarity: Tensor) -> float | None:
    if familiarity.isnan().any():
        return None
    return int((familiarity < UNFAMILIAR).sum()) / len(familiarity)
