"""Running the checks and reporting their failures."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tceem_avalanche.checks.selector_checks import CHECKS
from tceem_avalanche.ensemble.routing import routing_for
from tceem_avalanche.errors import PluginError, described, listed


class CheckResult(NamedTuple):
    name: str
    #: What went wrong and what to fix; None if the check passed.
    failure: str | None


def run_checks(selector: Any) -> list[CheckResult]:
    """Every check on a selector, given by registered name, as a class or as an object."""
    routing_for(selector)  # an unknown name is one error, not a failure of each check
    results: list[CheckResult] = []
    first_met_in: dict[str, str] = {}
    for check in CHECKS:
        failure = None
        if results and results[0].failure:  # the same fault would fail it, with the wrong advice
            results.append(CheckResult(check.__name__, f"Not run: fix {results[0].name} first."))
            continue
        try:
            check(selector)
        except Exception as error:
            problem = described(error).rstrip(".")
            earlier = first_met_in.setdefault(problem, check.__name__)
            advice = _advice(check, error)
            failure = (
                f"{problem}. {advice}".strip()
                if earlier == check.__name__
                else f"The same fault as in {earlier}."
            )
        results.append(CheckResult(check.__name__, failure))
    return results


def _advice(check: Callable[[Any], None], error: Exception) -> str | None:
    if "does not require grad" in str(error):
        return "fit runs without gradients: train inside `with torch.enable_grad():`."
    # A crash in the first check is a plain bug, which has nothing to do with shapes.
    return check.__doc__ if check is not CHECKS[0] or isinstance(error, PluginError) else ""


def check_selector(selector: Any) -> list[CheckResult]:
    """Check `selector`, a class, an object or a name. Raise a `PluginError` listing any faults."""
    results = run_checks(selector)
    if failures := [f"{name}: {failure}" for name, failure in results if failure]:
        raise PluginError(f"{len(failures)} of {len(results)} checks failed:{listed(failures)}")
    return results
