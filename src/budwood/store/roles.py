"""The one table of a model's files: where each is listed, who has it, and what it holds.

Manifests, task files, codecs and cluster workers all go by it. It imports no torch, for `info`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from budwood.config import DIGEST_BYTES, PATCHES
from budwood.store.fields import ExpertFields
from budwood.store.schema import (
    BF16,
    EACH_CLASS,
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    U8,
    Schema,
    Spec,
    triangle,
)

Group = Literal["inference", "learning", "ledger", "shared"]
LEARNING: tuple[Group, ...] = ("learning", "ledger")  # an expert has all of these files, or none
Views = Mapping[str, bool]  # whether each shows content, which the detector then reads
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Role:
    """A file's path is "GROUP/ROLE", or "GROUP/ROLE.KEY" if the role has `several`."""

    group: Group
    name: str
    # It may depend on the expert's views, and is None if its reader works it out.
    schema: Schema | Callable[[Views], Schema] | None
    _: KW_ONLY
    methods: tuple[str, ...] = ("experts",)
    when: Callable[[ExpertFields], bool] | None = None  # the experts that have it, or need it
    backbone: str | None = None  # the only one that needs it
    optional: bool = False
    several: bool = False
    inference: bool = True  # of a shared file: whether prediction reads it

    def path(self, key: str = "") -> str:
        return f"{self.group}/{'.'.join(filter(None, (self.name, key)))}"

    def schema_for(self, views: Views) -> Schema:
        assert self.schema is not None
        return self.schema(views) if callable(self.schema) else self.schema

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


def _by_view(views: Collection[str], schema: Callable[[str], Schema]) -> dict[str, Spec]:
    return {f"{view}.{name}": spec for view in views for name, spec in schema(view).items()}


def _head(views: Views) -> Schema:
    def own(view: str) -> Schema:
        weights = Spec(F16, (view, "classes"))
        return {"centre": Spec(F32, (view,)), "weights": weights, "unit": Spec(F32, (), 0)}

    return _by_view(views, own) | {"bias": Spec(F32, ("classes",))}


def _detector(views: Views) -> Schema:
    def own(view: str) -> Schema:
        return {"means": Spec(F16, ("classes", view)), "deviations": Spec(F32, (view,), TINY)}

    content = [view for view, shows_content in views.items() if shows_content]
    return _by_view(content, own) | {
        "usual": Spec(F32, (len(content) + 2,)),
        "spread": Spec(F32, (len(content) + 2,), TINY),
        "knots": Spec(F32, ("knots",)),
    }


def _rows(views: Views) -> Schema:
    def own(view: str) -> Schema:
        codes = I16 if view == "routing" else I8
        return {
            "codes": Spec(codes, ("images", view)),
            "steps": Spec(F32, ("images",), 0),
            "change_codes": Spec(codes, ("changed", view)),
            "change_steps": Spec(F32, ("changed",), 0),
        }

    return {
        **_INDEX,
        "statuses": Spec(U8, ("images",), 0, 3),
        "changed": Spec(I32, ("changed",), 0, "images"),
        **_by_view([*views, "routing"], own),
    }


def _folded(views: Views) -> Schema:
    def own(view: str) -> Schema:
        """Only the classes that have folded images, so that a new one leaves the file as it is."""
        size = f"classes in {view}"
        return {**_sums(size, view), "targets": Spec(I32, (size,), 0, "classes")}

    return _by_view(views, own) | _by_view(["routing"], lambda view: _sums(1, view))


# The sizes "classes" and "hidden", and each view's width, are given by the expert and its backbone.
# Only an adapter knows how many values its layers need, and says so when it is unpacked.
_ADAPTER = {
    "bits": Spec(U8, ("bytes",), required=False),
    "floats": Spec(F32, ("floats",), required=False),
    "rank": Spec(I32, (1,), 1, required=False),
}
_SETTINGS = {
    **_head({"meaning": False}),
    "apart": Spec(F32, ("classes",), 0, 2),
    "trust": Spec(F32, (), 0, 2),
}
_RIDGE_HEAD = {
    "weights": Spec(F16, ("final", "classes")),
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
_NORMAL_DETECTOR = {
    "directions": Spec(F16, ("classes", "final")),
    "usual": Spec(F32, (4,)),
    # Infinite in an expert that had too few images to tell strangers by.
    "spread": Spec(F32, (4,), TINY, infinite=True),
}
_HELD_OUT = {
    "digests": Spec(U8, ("images", DIGEST_BYTES)),
    "targets": Spec(I64, ("images",), 0, "classes"),
    "features": Spec(F32, ("images", "final")),
    "summaries": Spec(F32, ("images", "routing")),
}
_PROTOTYPES = {EACH_CLASS: Spec(BF16, "hidden", required=False)}
_INDEX = {"digests": _HELD_OUT["digests"], "targets": Spec(I32, ("images",), 0, "classes")}
_INSPECTOR = {
    "normal": Spec(I32, (), 0, "classes"),
    "good": Spec(I8, ("good", "channels")),
    "defects": Spec(I8, ("defects", "channels")),
    "targets": Spec(I32, ("defects",), 0, "classes"),
    "final.centre": Spec(F32, ("channels",)),
    "final.weights": Spec(F16, ("channels", "classes")),
    "final.unit": Spec(F32, (), 0),
    "bias": Spec(F32, ("classes",)),
    "scale": Spec(F32, (3,), TINY),
    "regions": Spec(I8, ("regions", "channels"), required=False),
    "region_weight": Spec(F32, (), 0, required=False),
    "knots": Spec(F32, ("knots",)),
}
_EXAMPLES = {
    "good": Spec(U8, ("good", DIGEST_BYTES)),
    "owners": Spec(I32, ("bank",), 0, "good"),
    "digests": _HELD_OUT["digests"],
    "codes": Spec(I8, ("images", "patches", "channels")),
    "spot_size": Spec(I32, (), 1),
    "scenes": Spec(I32, ("good",), 0, required=False),
    "region_owners": Spec(I32, ("region_bank",), 0, "good", required=False),
    "region_codes": Spec(I8, ("images", "region_patches", "channels"), required=False),
}
_FILTERS = {"filters": Spec(F32, ("filters", 3, "side", "side")), "bias": Spec(F32, ("filters",))}
PINNED = {"png": Spec(U8, ("bytes",)), "ends": Spec(I64, ("images",), 0)}
WATCHED = {"digests": _HELD_OUT["digests"], "labels": _HELD_OUT["digests"]}
_DSSAE = ("dssae", "dscnne")


def _is_current(expert: ExpertFields) -> bool:
    return not expert.format_one


def _is_of_format_one(expert: ExpertFields) -> bool:
    return expert.format_one


def _inspects(expert: ExpertFields) -> bool:
    return expert.normal is not None


PICTURES = Role("learning", "picture", {"jpeg": Spec(U8, ("bytes",))}, optional=True, several=True)
MARKS = Role(  # A task keeps it even without its sums.
    "learning",
    "marks",
    {"digests": _HELD_OUT["digests"], "marks": Spec(F16, ("marks", "mark"))},
    optional=True,
)
FORMAT_ONE = (  # They have no codecs: `upgrading` reads them.
    Role("inference", "head", _RIDGE_HEAD, when=_is_of_format_one),
    Role("inference", "unknown", _NORMAL_DETECTOR, when=_is_of_format_one),
    Role("learning", "features", _sums("classes", "final"), when=_is_of_format_one),
    Role("learning", "summaries", _sums(1, "routing"), when=_is_of_format_one),
    Role("learning", "held", _HELD_OUT, when=_is_of_format_one),
    Role("learning", "sketches", _PROTOTYPES, when=_is_of_format_one, optional=True),
)
ROLES = (
    *FORMAT_ONE,
    Role("inference", "heads", _head, when=_is_current),
    Role("inference", "settings", _SETTINGS, when=_is_current, optional=True),
    Role("inference", "detector", _detector, when=_is_current),
    Role("inference", "descriptor", _DENSITY),
    Role("inference", "adapter", _ADAPTER, when=lambda expert: expert.adapter != "head"),
    Role("inference", "inspector", _INSPECTOR, when=_inspects),
    Role("learning", "examples", _EXAMPLES, when=_inspects),
    Role("learning", "rows", _rows, when=_is_current, several=True),
    Role("learning", "folded", _folded, when=_is_current, optional=True),
    PICTURES,
    MARKS,
    Role("ledger", "", _INDEX, several=True),
    Role("shared", PATCHES, _FILTERS, backbone=PATCHES),
    Role("shared", "base", _ADAPTER, when=lambda expert: expert.adapter == "mask-rkr"),
    Role("inference", "network", None, methods=_DSSAE),
    Role("shared", "checkpoint", None, methods=_DSSAE, inference=False),
    Role("shared", "watched", WATCHED, methods=_DSSAE, optional=True, inference=False),
)


def of_expert(method: str, expert: ExpertFields) -> list[Role]:
    own = (role for role in ROLES if role.group != "shared" and method in role.methods)
    return [role for role in own if role.when is None or role.when(expert)]


def shared_by(method: str, backbone: str | None, experts: Sequence[ExpertFields]) -> list[Role]:
    """The shared files that a model of these experts uses. It may hold others from earlier ones."""
    return [
        role
        for role in ROLES
        if role.group == "shared" and method in role.methods and role.backbone in (None, backbone)
        if role.when is None or any(map(role.when, experts))
    ]


def role_of(path: str, among: Sequence[Role] = ROLES) -> Role | None:
    return next((role for role in among if role.key(path) is not None), None)


def faults(
    paths: Collection[str], needed: Sequence[Role], allowed: Sequence[Role]
) -> Iterator[str]:
    """What is wrong with a set of files. Those for learning may all be absent."""
    found = {path: role_of(path, allowed) for path in sorted(paths)}
    learns = any(role.group in LEARNING for role in found.values() if role and role is not MARKS)
    for role in needed:
        is_excused = role.optional or (role.group in LEARNING and not learns)
        if not is_excused and role not in found.values():
            yield f"it lacks {role.path()}"
    yield from (f"it has an unexpected part, {path!r}" for path in found if not found[path])
