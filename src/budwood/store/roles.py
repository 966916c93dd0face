"""The one table of a model's files: where each is listed, who has it, and what it holds.

Manifests, task files, codecs and cluster workers all go by it. It imports no torch, for `info`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

from budwood.config import DIGEST_BYTES, PATCHES
from budwood.store.schema import BF16, EACH_CLASS, F16, F32, I32, I64, U8, Schema, Spec, triangle

if TYPE_CHECKING:
    from budwood.store.manifest import ExpertFields

Group = Literal["inference", "learning", "ledger", "shared"]
LEARNING: tuple[Group, ...] = ("learning", "ledger")  # an expert has all of these files, or none
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Role:
    """A file's path is "GROUP/ROLE", or "GROUP/ROLE.KEY" if the role has `several`."""

    group: Group
    name: str
    schema: Schema | None  # None if its reader works it out
    _: KW_ONLY
    methods: tuple[str, ...] = ("experts",)
    when: "Callable[[ExpertFields], bool] | None" = None  # the experts that have it, or need it
    backbone: str | None = None  # the only one that needs it
    optional: bool = False
    several: bool = False
    inference: bool = True  # of a shared file: whether prediction reads it
    since: int = 1  # the format that added it

    def path(self, key: str = "") -> str:
        return f"{self.group}/{'.'.join(filter(None, (self.name, key)))}"

    def key(self, path: str) -> str | None:
        """Which of this role's files the path names, if any. The only one's key is ""."""
        key = path.removeprefix(self.path()).removeprefix(".")
        return key if path == self.path(key) and bool(key) == self.several else None


def _sums(rows: int | str, width: str) -> Schema:
    return {
        "counts": Spec(F32, (rows,), 0),
        "totals": Spec(F32, (rows, width)),
        "scatter": Spec(F32, (triangle(width),)),
        "rows": Spec(I64, (), 0),
    }


# The sizes "classes", "width", "routing" and "hidden" are given by the expert and its backbone.
# Only an adapter knows how many values its layers need, and says so when it is unpacked.
_ADAPTER = {
    "bits": Spec(U8, ("bytes",), required=False),
    "floats": Spec(F32, ("floats",), required=False),
    "rank": Spec(I32, (1,), 1, required=False),
}
_HEAD = {
    "weights": Spec(F16, ("width", "classes")),
    "bias": Spec(F32, ("classes",)),
    "factors": Spec(F32, (2,), TINY),
}
_DENSITY = {
    "mean": Spec(F32, ("routing",)),
    "scale": Spec(F32, ("routing",), TINY),
    "axes": Spec(F16, ("rank", "routing")),
    "variances": Spec(F32, ("rank",), 1),
    "images": Spec(I64, (), 1),
}
_DETECTOR = {
    "directions": Spec(F16, ("classes", "width")),
    "usual": Spec(F32, (4,)),
    # Infinite in an expert that had too few images to tell strangers by.
    "spread": Spec(F32, (4,), TINY, infinite=True),
}
_HELD_OUT = {
    "digests": Spec(U8, ("images", DIGEST_BYTES)),
    "targets": Spec(I64, ("images",), 0, "classes"),
    "features": Spec(F32, ("images", "width")),
    "summaries": Spec(F32, ("images", "routing")),
}
_PROTOTYPES = {EACH_CLASS: Spec(BF16, "hidden", required=False)}
_INDEX = {"digests": _HELD_OUT["digests"], "targets": Spec(I32, ("images",), 0, "classes")}
_FILTERS = {"filters": Spec(F32, ("filters", 3, "side", "side")), "bias": Spec(F32, ("filters",))}
WATCHED = {"digests": _HELD_OUT["digests"], "labels": _HELD_OUT["digests"]}
_DSSAE = ("dssae", "dscnne")

ROLES = (
    Role("inference", "head", _HEAD),
    Role("inference", "descriptor", _DENSITY),
    Role("inference", "unknown", _DETECTOR),
    Role("inference", "adapter", _ADAPTER, when=lambda expert: expert.adapter != "head"),
    Role("learning", "features", _sums("classes", "width")),
    Role("learning", "summaries", _sums(1, "routing")),
    Role("learning", "held", _HELD_OUT),
    Role("learning", "sketches", _PROTOTYPES, optional=True),
    Role("ledger", "", _INDEX, several=True),
    Role("shared", PATCHES, _FILTERS, backbone=PATCHES),
    Role("shared", "base", _ADAPTER, when=lambda expert: expert.adapter == "mask-rkr"),
    Role("inference", "network", None, methods=_DSSAE),
    Role("shared", "checkpoint", None, methods=_DSSAE, inference=False),
    Role("shared", "watched", WATCHED, methods=_DSSAE, optional=True, inference=False, since=2),
)


def of_expert(method: str, expert: "ExpertFields") -> list[Role]:
    own = (role for role in ROLES if role.group != "shared" and method in role.methods)
    return [role for role in own if role.when is None or role.when(expert)]


def shared_by(method: str, backbone: str | None, experts: "Sequence[ExpertFields]") -> list[Role]:
    """The shared files that a model of these experts uses. It may hold others from earlier ones."""
    return [
        role
        for role in ROLES
        if role.group == "shared" and method in role.methods and role.backbone in (None, backbone)
        if role.when is None or any(map(role.when, experts))
    ]


def role_of(path: str, among: Sequence[Role] = ROLES) -> Role | None:
    return next((role for role in among if role.key(path) is not None), None)


def format_of(paths: Collection[str], among: Sequence[Role]) -> int:
    later = [role for role in among if role.since > 1]
    return max((role.since for path in paths if (role := role_of(path, later))), default=1)


def faults(
    paths: Collection[str], needed: Sequence[Role], allowed: Sequence[Role]
) -> Iterator[str]:
    """What is wrong with a set of files. Those for learning may all be absent."""
    found = {path: role_of(path, allowed) for path in sorted(paths)}
    learns = any(role.group in LEARNING for role in found.values() if role)
    for role in needed:
        is_excused = role.optional or (role.group in LEARNING and not learns)
        if not is_excused and role not in found.values():
            yield f"it lacks {role.path()}"
    yield from (f"it has an unexpected part, {path!r}" for path in found if not found[path])
