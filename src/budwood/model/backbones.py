"""The backbones that a model's revisions name, each loaded once and checked to be the same."""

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
        self._loaded: dict[tuple[str, int], Backbone] = {}

    def pretrained(self, name: str, image_size: int) -> Backbone:
        if (name, image_size) not in self._loaded:
            backbone = load_backbone(name, image_size, self.device)
            self._loaded |= {(alias, image_size): backbone for alias in (name, backbone.name)}
        return self._loaded[name, image_size]

    def recorded(self, record: BackboneRecord, image_size: int, contents: Contents) -> Backbone:
        """Under another name, such as a folder's new path, it must still be the same weights."""
        name = self.name or record.name
        refusal = f"The model's backbone is {record.name}, and cannot change to {name}"
        if (name == PATCHES) != (record.name == PATCHES):
            raise BackboneError(f"{refusal}.")
        if name == PATCHES:
            key = record.fingerprint, image_size
            if key not in self._loaded:
                filters = load_shared(contents, PATCHES)
                self._loaded[key] = Patches(filters, image_size).freeze(self.device)
            return self._loaded[key]
        backbone = self.pretrained(name, image_size)
        if backbone.fingerprint == record.fingerprint:
            return backbone
        if backbone.name == record.name:
            raise BackboneError(
                f"The weights of {name} have changed since the model was made. Put the earlier "
                "ones in a folder (`hf download --revision` fetches them), and give --backbone."
            )
        raise BackboneError(f"{refusal}, which has other weights.")
