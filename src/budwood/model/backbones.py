"""The backbones that a model's revisions name, each loaded once and checked to be the same."""

from itertools import product

import torch

from budwood.backbones import Backbone, load_backbone
from budwood.backbones.patches import Patches
from budwood.config import PATCHES
from budwood.errors import BackboneError
from budwood.store import BackboneRecord, Contents
from budwood.store.ensemble import load_shared


class Backbones:
    """`name` is the user's choice: for an existing model, where its backbone is now."""

    def __init__(self, device: torch.device, name: str | None = None) -> None:
        self.device, self.name = device, name
        self._loaded: dict[tuple[str, int, str | None], Backbone] = {}

    def pretrained(self, name: str, image_size: int, commit: str | None = None) -> Backbone:
        if (name, image_size, commit) not in self._loaded:
            backbone = load_backbone(name, image_size, self.device, commit)
            for alias in product((name, backbone.name), [image_size], (commit, backbone.commit)):
                self._loaded[alias] = backbone
        return self._loaded[name, image_size, commit]

    def recorded(self, record: BackboneRecord, image_size: int, contents: Contents) -> Backbone:
        """Under another name, such as a folder's new path, it must still be the same weights."""
        name = self.name or record.name
        refusal = f"The model's backbone is {record.name}, and cannot change to {name}"
        if (name == PATCHES) != (record.name == PATCHES):
            raise BackboneError(f"{refusal}.")
        if name == PATCHES:
            key = record.fingerprint, image_size, None
            if key not in self._loaded:
                filters = load_shared(contents, PATCHES)
                self._loaded[key] = Patches(filters, image_size).freeze(self.device)
            return self._loaded[key]
        backbone = self.pretrained(name, image_size, record.commit)
        if not (difference := record.difference(record_of(backbone))):
            return backbone
        if backbone.name != record.name:
            raise BackboneError(f"{refusal}, which has {difference}.")
        what = "weights" if backbone.fingerprint != record.fingerprint else "settings"
        fetch = f"hf download {name} --revision {record.commit or 'COMMIT'}"
        raise BackboneError(
            f"The {what} of {name} have changed since the model was made. Put the earlier ones "
            f"in a folder{f' (`{fetch}` fetches them)' if backbone.commit else ''}, and give "
            "--backbone."
        )


def record_of(backbone: Backbone) -> BackboneRecord:
    return BackboneRecord(
        name=backbone.name,
        fingerprint=backbone.fingerprint,
        configuration=backbone.configuration,
        commit=backbone.commit,
    )
