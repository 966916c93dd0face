"""What `bench --list` shows."""

from typing import Any

from budwood.bench.methods import FOR_STREAMS, FOR_TASKS, MethodSpec
from budwood.bench.suites import SUITES
from budwood.bench.summary import declared


def listing() -> dict[str, list[dict[str, Any]]]:
    families = [
        ("streams", FOR_STREAMS, SUITES["split-mnist"].protocol),
        ("named tasks", FOR_TASKS, SUITES["cifar100-tasks"].protocol),
    ]
    suites = [
        {"name": name, "title": suite.title, "data": suite.protocol.data, "methods": suite.methods}
        for name, suite in SUITES.items()
    ]
    methods = [
        {"name": name, "runs_in": family, "needs": declared(MethodSpec(name).needs(protocol))}
        for family, names, protocol in families
        for name in names
    ]
    return {"suites": suites, "methods": methods}
