"""A folder with one JSON file per run."""

import json
import math
import warnings
from pathlib import Path
from typing import Any, TypeAlias

from tceem_avalanche.errors import TceemError, TceemWarning
from tceem_avalanche.files import replacing

FORMAT_VERSION = 1
Record: TypeAlias = dict[str, Any]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self) -> None:
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)

    def log_folder(self, key: str) -> Path:
        return self.folder / "logs" / key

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
        except (ValueError, KeyError, TypeError):
            message = f"{file} is damaged and is left out. Its experiment will run it again."
            warnings.warn(message, TceemWarning, stacklevel=2)
            return None
        if is_newer:
            raise TceemError(f"{file} has a newer format than this release. Upgrade the package.")
        return record

    def current(self) -> list[Record]:
        """The runs of each stream's latest data and each method's latest settings, in order.

        Other runs stay in the folder, and come back when their experiment is asked for again.
        """
        files = (self.folder / "runs").glob("*.json")
        records = sorted(
            filter(None, (self.read(f.stem) for f in files)), key=lambda r: r["requested"]
        )
        final = [record for record in records if not record["is_trial"]]
        data = {r["stream"]: (r["config"]["data"], r["config"]["split"]) for r in final}
        settings = {(r["stream"], r["method"]): r["setting"] for r in final}
        return [
            record
            for record in records
            if record["is_trial"]
            or (
                settings[record["stream"], record["method"]] == record["setting"]
                and data[record["stream"]] == (record["config"]["data"], record["config"]["split"])
            )
        ]


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
