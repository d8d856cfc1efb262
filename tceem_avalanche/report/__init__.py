"""Tables, figures and an HTML page from stored results."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tceem_avalanche.report.page import write_report

__all__ = ["write_report"]


def __getattr__(name: str) -> Any:
    """On first use: an evaluation's tables need neither Matplotlib nor SciPy's statistics."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tceem_avalanche.report.page import write_report

    return write_report
