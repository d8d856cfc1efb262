"""Runs stored by earlier releases, in today's format."""

from typing import Any

from tceem_avalanche.results.accuracies import Accuracies


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """What a run lacks is worked out where its data allows. Its own figures stay as they are."""
    if "forgetting" in record or "matrix" not in record:
        return record
    if record["format_version"] == 1:
        pairs = zip(record["test_tasks"], record["test_sets"], strict=True)
        domains = [task or name for task, name in pairs]
        record = record | {"test_domains": domains, "test_sizes": [None] * len(domains)}
    return Accuracies.of(record).headlines() | record
