"""An ensemble of experts beside the records that it was read from, so only changes are written."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from budwood.backbones import Backbone, patches
from budwood.backbones.companion import companion_of
from budwood.config import COMPANION, PATCHES
from budwood.errors import BackboneError, ModelError
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.format_one import FormatOneExpert
from budwood.experts.views import FINAL, ROUTING, frozen_features
from budwood.store import roles
from budwood.store.codecs import CODECS, Tensors
from budwood.store.manifest import Contents, ExpertFields, ExpertRecord
from budwood.store.roles import Role
from budwood.store.schema import check
from budwood.store.tensors import TensorFile

_sizes: WeakKeyDictionary[Backbone, dict[str, Any]] = WeakKeyDictionary()


class Stored(NamedTuple):
    record: ExpertRecord
    expert: Expert  # exactly as read from it
    parts: Mapping[str, Any]  # the expert's, by the paths of their files


class StoredEnsemble:
    """Change `ensemble`, and `contents` gives the records of what it has become.

    A field of an expert's record goes to and from the `Expert` attribute of its name. One that
    `Expert` lacks is handed on from record to record, and `amend` sets it.
    """

    def __init__(
        self,
        backbone: Backbone,
        contents: Contents | None = None,
        earlier: "StoredEnsemble | None" = None,
    ) -> None:
        """What `earlier` has read already, for the same backbone, is not read again."""
        self._contents = contents = contents or Contents()
        base = load_shared(contents, "base") if "base" in contents.shared else None
        self.ensemble = Ensemble(backbone, base=base, keep=contents.keep)
        self._stored: dict[str, Stored] = {}
        known = earlier._stored if earlier and earlier.ensemble.backbone is backbone else {}
        for record in contents.experts:
            self._put(record, known.get(record.name))

    def contents(self) -> Contents:
        """Each new expert is replaced by what its files give, as it would be after a restart."""
        experts, shared = self.ensemble.experts, dict(self._contents.shared)
        if self.ensemble.base and "base" not in shared:
            shared["base"] = TensorFile.of(self.ensemble.base)
        for name, expert in experts.items():
            if (last := self._stored.get(name)) is None or last.expert is not expert:
                self._put(_encode(expert, last), last)
        self._stored = {name: self._stored[name] for name in experts}
        records = [stored.record for stored in self._stored.values()]
        update = {"experts": records, "shared": shared, "keep": self.ensemble.keep}
        self._contents = self._contents.model_copy(update=update)
        return self._contents

    def amend(self, name: str, **changes: Any) -> None:
        """Set fields of an expert's record. Its files stay as they are."""
        self.contents()
        last = self._stored[name]
        self._put(ExpertRecord.of(last.record.fields() | changes, last.record.files()), last)

    def check_files(self) -> None:
        """Read the files that only learning needs too."""
        for stored in self._stored.values():
            for path in stored.parts.keys() - stored.record.files(learning=False).keys():
                stored.parts[path]()

    def _put(self, record: ExpertRecord, last: Stored | None = None) -> None:
        if last is None or last.record.model_dump_json() != record.model_dump_json():
            last = self._decode(record, last)
        self._stored[record.name], self.ensemble.experts[record.name] = last, last.expert

    def _decode(self, record: ExpertRecord, last: Stored | None) -> Stored:
        """What prediction needs is read at once, and the rest whenever learning asks for it."""
        backbone, own = self.ensemble.backbone, roles.of_expert("experts", record)
        _require_views(record, backbone)
        attributes = {name: value for name, value in record.fields().items() if _has(name)}
        known = _reusable(last, record.classes)
        parts: dict[str, Any] = {}
        for path, file in record.files().items():
            role = roles.role_of(path, own)
            assert role is not None
            read = partial(_read, role, file, record, backbone)
            if role.group in roles.LEARNING:
                parts[path] = read
            elif last and path in known and known[path].sha256 == file.sha256:
                parts[path] = last.parts[path]
            else:
                parts[path] = read()
            attribute = CODECS[role.path()].attribute
            if role.several:
                attributes.setdefault(attribute, {})[role.key(path)] = parts[path]
            else:
                attributes[attribute] = parts[path]
        base = self.ensemble.base if record.adapter == "mask-rkr" else None  # others outlive it
        kind = Expert if record.views else FormatOneExpert
        return Stored(record, kind(backbone=backbone, base=base, **attributes), parts)


def contents_of(ensemble: Ensemble) -> Contents:
    """The files that an ensemble which lives in memory would take."""
    stored = StoredEnsemble(ensemble.backbone)
    stored.ensemble = replace(ensemble, experts=dict(ensemble.experts))
    return stored.contents()


def load_shared(contents: Contents, name: str) -> dict[str, Tensor]:
    role = roles.role_of(f"shared/{name}")
    assert role is not None
    sizes = {"filters": patches.FILTERS, "side": patches.SIDE}
    return contents.shared[name].load(partial(check, schema=role.schema_for(), sizes=sizes))


def probe(backbone: Backbone) -> Tensor:
    """A batch of one image of noise."""
    shape = (1, 3, backbone.image_size, backbone.image_size)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _encode(expert: Expert, last: Stored | None) -> ExpertRecord:
    own = {name: getattr(expert, name) for name in ExpertFields.model_fields if _has(name)}
    described = ExpertFields(**(last.record.fields() if last else {}) | own)
    known = _reusable(last, expert.classes)
    # One without sums keeps its files in the order of its task file.
    files = last.record.files() if last and not expert.can_learn else {}
    for role in roles.of_expert("experts", described):
        value = getattr(expert, CODECS[role.path()].attribute)
        for key, part in value.items() if role.several else [("", value)]:
            path, is_lazy = role.path(key), role.group in roles.LEARNING
            if part is None:
                continue
            if last and path in known and last.parts[path] is part:
                files[path] = known[path]
            else:
                files[path] = _write(role, part() if is_lazy else part, expert)
    return ExpertRecord.of(described.fields(), files)


def _reusable(last: Stored | None, classes: Iterable[str]) -> dict[str, TensorFile]:
    """Its files still mean the same while each of its classes keeps its name and index."""
    if last is None or list(classes)[: len(last.record.classes)] != list(last.record.classes):
        return {}
    return last.record.files()


def _write(role: Role, part: Any, expert: Expert) -> TensorFile:
    tensors = CODECS[role.path()].encode(part, list(expert.classes))
    try:
        _check(role, expert, expert.backbone, tensors)
    except ValueError as error:
        raise ModelError(
            f"The expert '{expert.name}' came out unusable, and was not saved: "
            f"in {role.path()}, {error}."
        ) from error
    return TensorFile.of(tensors)


def _read(role: Role, file: TensorFile, record: ExpertRecord, backbone: Backbone) -> Any:
    tensors = file.load(partial(_check, role, record, backbone))
    return CODECS[role.path()].decode(tensors, list(record.classes))


@torch.no_grad()
def _check(role: Role, expert: Expert | ExpertFields, backbone: Backbone, tensors: Tensors) -> None:
    sizes = _sizes.setdefault(backbone, {FINAL: backbone.width})
    if not sizes.keys() >= {*expert.views, ROUTING}:
        hidden = backbone.shared(pixels := probe(backbone))
        features = frozen_features(backbone, pixels, hidden, expert.views)
        sizes |= {"hidden": hidden.shape[1:]} | {view: x.shape[1] for view, x in features.items()}
    if expert.normal is not None and "channels" not in sizes:
        sizes["channels"] = backbone.patch_features(backbone.shared(probe(backbone))).shape[2]
    check(tensors, role.schema_for(expert.views), {**sizes, "classes": len(expert.classes)})


def _require_views(record: ExpertRecord, backbone: Backbone) -> None:
    if backbone.name == PATCHES and len(record.views) > 1:
        raise ModelError(f"The model is damaged: '{record.name}' has views that {PATCHES} lacks.")
    if record.companion is not None and record.companion != companion_of(backbone).fingerprint:
        raise BackboneError(
            f"The weights of {COMPANION} have changed since '{record.name}' was taught. "
            "Put the earlier ones back in the Hugging Face cache."
        )


def _has(attribute: str) -> bool:
    return any(field.name == attribute for field in fields(Expert))
