"""A folder with one JSON file per run."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

from tceem_avalanche.errors import TceemError, TceemWarning
from tceem_avalanche.files import replacing
from tceem_avalanche.results.latest import latest
from tceem_avalanche.results.migration import migrated

FORMAT_VERSION = 2
type Record = dict[str, Any]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self) -> None:
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)

    def log_folder(self, key: str) -> Path:
        return self.folder / "logs" / key

    def predictions_file(self, key: str) -> Path:
        return self.folder / "predictions" / f"{key}.csv"

    def write(self, record: Record) -> None:
        text = json.dumps(_without_nan({**record, "format_version": FORMAT_VERSION}), default=str)
        with replacing(self.folder / "runs" / f"{record['key']}.json") as temporary:
            temporary.write_text(text, encoding="utf-8")

    def write_logs(self, key: str, logs: dict[str, bytes]) -> None:
        for name, content in logs.items():
            with replacing(self.log_folder(key) / name) as temporary:
                temporary.write_bytes(content)

    def read(self, key: str) -> Record | None:
        """The stored run, or None if it is missing or damaged."""
        file = self.folder / "runs" / f"{key}.json"
        try:
            record = json.loads(file.read_bytes())
            is_newer = record["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            return None
        except ValueError, KeyError, TypeError:
            message = f"{file} is damaged and is left out. Its experiment will run it again."
            warnings.warn(message, TceemWarning, stacklevel=2)
            return None
        if is_newer:
            raise TceemError(f"{file} has a newer format than this release. Upgrade the package.")
        return migrated(record)

    def current(self) -> list[Record]:
        """The runs that the tables show, in the order in which they were last asked for."""
        runs = (self.read(file.stem) for file in (self.folder / "runs").glob("*.json"))
        return latest(sorted(filter(None, runs), key=lambda run: run["requested"]))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
