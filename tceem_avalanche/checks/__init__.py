"""Conformance checks for selector plugins."""

from tceem_avalanche.checks.runner import CheckResult, check_selector, run_checks
from tceem_avalanche.checks.selector_checks import CHECKS

__all__ = ["CHECKS", "CheckResult", "check_selector", "run_checks"]
