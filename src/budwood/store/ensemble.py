"""An ensemble of experts beside the records that it was read from, so only changes are written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from budwood.adapters.packing import Packed
from budwood.backbones import Backbone, patches
from budwood.backbones.companion import companion_of
from budwood.config import COMPANION, PATCHES
from budwood.errors import BackboneError, ModelError
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.format_one import NormalDetector
from budwood.experts.heads.settings import MEANING
from budwood.experts.memory.marks import MARK_WIDTH
from budwood.experts.views import CONTENT, FINAL, ROUTING, VIEWS, frozen_features, needs_companion
from budwood.store import roles
from budwood.store.codecs import CODECS, Classes, Tensors
from budwood.store.fields import ExpertFields
from budwood.store.manifest import Contents, ExpertRecord
from budwood.store.roles import Role
from budwood.store.schema import check
from budwood.store.tensors import TensorFile
from budwood.store.upgrading import tensors as upgrading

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
        known = _reusable(last, record.classes)
        parts: dict[str, Any] = {}
        for path, file in record.files().items():
            role = _role(path, own)
            read = partial(_read, role, file, record, backbone)
            if role.group in roles.LEARNING:
                parts[path] = read
            elif last and path in known and known[path].sha256 == file.sha256:
                parts[path] = last.parts[path]
            else:
                parts[path] = read()
        base = self.ensemble.base if record.adapter == "mask-rkr" else None  # others outlive it
        return Stored(record, _assembled(record, parts, backbone, base), parts)


def expert_of(record: ExpertRecord, tensors: Mapping[str, Tensors], backbone: Backbone) -> Expert:
    """From the files of its `inference` group by path, unchecked, so that it can be traced."""
    own, classes = roles.of_expert("experts", record), list(record.classes)
    parts = {path: _decoded(_role(path, own), each, classes) for path, each in tensors.items()}
    return _assembled(record, parts, backbone, None)


def contents_of(ensemble: Ensemble) -> Contents:
    """The files that an ensemble which lives in memory would take."""
    stored = StoredEnsemble(ensemble.backbone)
    stored.ensemble = replace(ensemble, experts=dict(ensemble.experts))
    return stored.contents()


def load_shared(contents: Contents, name: str) -> dict[str, Tensor]:
    role = _role(f"shared/{name}", roles.ROLES)
    sizes = {"filters": patches.FILTERS, "side": patches.SIDE}
    return contents.shared[name].load(partial(check, schema=role.schema_for({}), sizes=sizes))


def probe(backbone: Backbone) -> Tensor:
    """A batch of one image of noise."""
    shape = (1, 3, backbone.image_size, backbone.image_size)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _encode(expert: Expert, last: Stored | None) -> ExpertRecord:
    own = {name: getattr(expert, name) for name in ExpertFields.model_fields if _has(name)}
    own["format_one"] = isinstance(expert.detector, NormalDetector)
    described = ExpertFields(**(last.record.fields() if last else {}) | own)
    known, classes = _reusable(last, expert.classes), list(expert.classes)
    files = upgrading.files_of(last.record, classes) if last and described.format_one else {}
    for role in roles.of_expert("experts", described):
        if role in roles.FORMAT_ONE:
            continue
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
    return _decoded(role, tensors, list(record.classes))


def _decoded(role: Role, tensors: Tensors, classes: Classes) -> Any:
    return tensors if role in roles.FORMAT_ONE else CODECS[role.path()].decode(tensors, classes)


def _assembled(
    record: ExpertRecord, parts: Mapping[str, Any], backbone: Backbone, base: Packed | None
) -> Expert:
    attributes = {name: value for name, value in record.fields().items() if _has(name)}
    own = roles.of_expert("experts", record)
    for path, part in parts.items():
        if (role := _role(path, own)).several:
            attributes.setdefault(CODECS[role.path()].attribute, {})[role.key(path)] = part
        elif role not in roles.FORMAT_ONE:
            attributes[CODECS[role.path()].attribute] = part
    if record.format_one:
        attributes |= upgrading.attributes_of(record, parts)
    return Expert(backbone=backbone, base=base, **attributes)


def _role(path: str, among: Sequence[Role]) -> Role:
    """A manifest has been checked to list no other files."""
    role = roles.role_of(path, among)
    assert role is not None
    return role


@torch.no_grad()
def _check(role: Role, expert: Expert | ExpertFields, backbone: Backbone, tensors: Tensors) -> None:
    widths = {FINAL: backbone.width, MEANING: len(range(backbone.width)[backbone.meaning])}
    sizes = _sizes.setdefault(backbone, {**widths, "mark": MARK_WIDTH})
    if not sizes.keys() >= {*expert.views, ROUTING}:
        hidden = backbone.shared(pixels := probe(backbone))
        features = frozen_features(backbone, pixels, hidden, expert.views)
        sizes |= {"hidden": hidden.shape[1:]} | {view: x.shape[1] for view, x in features.items()}
    if expert.normal is not None and "channels" not in sizes:
        sizes["channels"] = backbone.patch_features(backbone.shared(probe(backbone))).shape[2]
    views = {view: view in CONTENT for view in expert.views}
    check(tensors, role.schema_for(views), {**sizes, "classes": len(expert.classes)})


def _require_views(record: ExpertRecord, backbone: Backbone) -> None:
    views, possible = set(record.views), {FINAL} if backbone.name == PATCHES else set(VIEWS)
    is_whole = len(views) == len(record.views) and {FINAL} <= views <= possible
    if not is_whole or needs_companion(views) != (record.companion is not None):
        raise ModelError(f"The model is damaged: '{record.name}' cannot have {record.views}.")
    if record.companion is not None and record.companion != companion_of(backbone).fingerprint:
        raise BackboneError(
            f"'{record.name}' was taught with other weights of {COMPANION} than this budwood uses. "
            f"Put them in the folder ./{COMPANION}, which comes before the Hub."
        )


def _has(attribute: str) -> bool:
    return any(field.name == attribute for field in fields(Expert))
