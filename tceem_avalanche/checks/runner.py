"""Running the checks and reporting their failures."""

from typing import Any, NamedTuple

from tceem_avalanche.checks.selector_checks import CHECKS
from tceem_avalanche.errors import PluginError, TceemError, listed
from tceem_avalanche.selectors.per_task import as_selector


class CheckResult(NamedTuple):
    name: str
    #: What went wrong and what to fix; None if the check passed.
    failure: str | None


def run_checks(selector: Any) -> list[CheckResult]:
    """Every check on a selector, given by registered name, as a class or as an object."""
    as_selector(selector)  # an unknown name is one error, not a failure of each check
    results = []
    for check in CHECKS:
        failure = None
        try:
            check(selector)
        except Exception as error:
            kind = "" if isinstance(error, TceemError) else f"{type(error).__name__}: "
            failure = f"{kind}{str(error).rstrip('.')}. {check.__doc__}"
        results.append(CheckResult(check.__name__, failure))
    return results


def check_selector(selector: Any) -> list[CheckResult]:
    """As `run_checks`, but raise a `PluginError` that lists the failures if there are any."""
    results = run_checks(selector)
    if failures := [f"{name}: {failure}" for name, failure in results if failure]:
        raise PluginError(f"{len(failures)} of {len(results)} checks failed:{listed(failures)}")
    return results
