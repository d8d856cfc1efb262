"""Tables, figures and an HTML page from stored results."""

from tceem_avalanche.report.page import write_report

__all__ = ["write_report"]
