"""A backbone's features on disk, for later experiments on the same images."""

import hashlib
import math
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tceem_avalanche.files import replacing

#: A writer that has not finished after so many seconds was killed.
_ABANDONED = 3600


def cache_folder() -> Path:
    """$TCEEM_CACHE_DIR, else in the user's cache folder."""
    return Path(
        os.environ.get("TCEEM_CACHE_DIR") or user_cache_path("tceem-avalanche") / "features"
    )


@dataclass(frozen=True)
class DiskCache:
    """A file for each tensor, with the seconds that it cost. Those used longest ago go first.

    A file appears whole or not at all, so processes need no lock. One that cannot be read or
    written is only a miss. Entries of another `context`, such as other hardware, are not seen.
    Files used after the time `kept_since` make no room for others: an experiment reads its stream
    over and over, and would lose each part just before it is needed again.
    """

    folder: Path
    max_bytes: float
    device: str = "cpu"
    context: str = ""
    kept_since: float = math.inf

    def read(self, name: str) -> tuple[Tensor, dict[str, float]] | None:
        with suppress(OSError, SafetensorError), safe_open(self._file(name), "pt") as stored:
            os.utime(self._file(name))
            costs = {work: float(seconds) for work, seconds in stored.metadata().items()}
            return stored.get_tensor("value").to(self.device, copy=True), costs
        return None

    def write(self, name: str, value: Tensor, costs: dict[str, float]) -> bool:
        """Whether `value` is now on disk."""
        with suppress(OSError, SafetensorError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self._make_room(value.nbytes):
                return False
            with replacing(self._file(name)) as temporary:
                texts = {work: repr(seconds) for work, seconds in costs.items()}
                save_file({"value": value.contiguous()}, temporary, texts)
            return True
        return False

    def _file(self, name: str) -> Path:
        return (
            self.folder / f"{hashlib.sha256((self.context + name).encode()).hexdigest()}.features"
        )

    def _make_room(self, size: int) -> bool:
        for leftover in self.folder.glob(".*.features.*.part"):
            if time.time() - leftover.stat().st_mtime > _ABANDONED:
                shutil.rmtree(leftover, ignore_errors=True)
        files = {file: file.stat() for file in self.folder.glob("*.features")}
        in_use = sum(one.st_size for one in files.values() if one.st_mtime >= self.kept_since)
        if in_use + size > self.max_bytes:
            return False
        for file in sorted(files, key=lambda file: -files[file].st_mtime_ns):
            if (size := size + files[file].st_size) > self.max_bytes:
                file.unlink(missing_ok=True)
        return True
