"""Checking a device's name before any work starts."""

import torch

from tceem_avalanche.errors import TceemError


def checked_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise TceemError(f"Cannot use the device {name!r} ({reason}). Try cpu.") from None
