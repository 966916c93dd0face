"""What `bench --list` shows."""

from dataclasses import dataclass

from budwood.bench.methods import FOR_STREAMS, FOR_TASKS, MethodSpec
from budwood.bench.suites import SUITES
from budwood.bench.summary import declared


@dataclass(frozen=True)
class ListedSuite:
    name: str
    title: str
    data: tuple[str, ...]
    methods: tuple[str, ...]


@dataclass(frozen=True)
class ListedMethod:
    name: str
    runs_in: str
    needs: list[str]


@dataclass(frozen=True)
class Listing:
    suites: list[ListedSuite]
    methods: list[ListedMethod]


def listing() -> Listing:
    families = [
        ("streams", FOR_STREAMS, SUITES["split-mnist"].protocol),
        ("named tasks", FOR_TASKS, SUITES["cifar100-tasks"].protocol),
    ]
    return Listing(
        [ListedSuite(name, s.title, s.protocol.data, s.methods) for name, s in SUITES.items()],
        [
            ListedMethod(name, family, declared(MethodSpec(name).needs(protocol)))
            for family, names, protocol in families
            for name in names
        ],
    )
