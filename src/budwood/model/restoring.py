"""From a manifest to the method that it describes, checked and on its device."""

from functools import partial

import torch

from budwood.backbones import Backbone, load_backbone
from budwood.backbones.patches import Patches
from budwood.config import PATCHES
from budwood.errors import BackboneError
from budwood.model.dssae import StoredDSSAE
from budwood.model.methods import Method, StoredExperts
from budwood.store import BackboneRecord, Contents, Manifest, forms


class Restorer:
    """Loads each backbone once. `backbone_name` says where it is, if not where a manifest says."""

    def __init__(self, device: torch.device, backbone_name: str | None = None) -> None:
        self.device, self.backbone_name = device, backbone_name
        self._backbones: dict[tuple[str, int], Backbone] = {}
        self._sizes: dict[Backbone, forms.Sizes] = {}

    def restore(
        self, manifest: Manifest, *, learns: bool = False, earlier: Method | None = None
    ) -> Method:
        """Experts that have not changed are taken over from `earlier`."""
        if manifest.backbone is None:
            return StoredDSSAE.restore(manifest, self.device, learns)
        contents = manifest.contents
        for role in forms.SHARED.keys() & contents.shared.keys():
            contents.shared[role].expect(partial(forms.check, forms=forms.SHARED[role]))
        backbone = self._backbone(manifest.backbone, manifest.image_size, contents)
        if backbone not in self._sizes and contents.experts:
            self._sizes[backbone] = forms.Sizes.of(backbone)
        for expert in contents.experts:
            forms.expect(expert, self._sizes[backbone])
        if isinstance(earlier, StoredExperts) and earlier.backbone is backbone:
            return StoredExperts(backbone, contents, earlier.experts.values())
        return StoredExperts(backbone, contents)

    def pretrained(self, name: str, image_size: int) -> Backbone:
        if (name, image_size) not in self._backbones:
            backbone = load_backbone(name, image_size, self.device)
            self._backbones |= {(alias, image_size): backbone for alias in (name, backbone.name)}
        return self._backbones[name, image_size]

    def _backbone(self, record: BackboneRecord, image_size: int, contents: Contents) -> Backbone:
        """Under another name, such as a folder's new path, it must still be the same weights."""
        name = self.backbone_name or record.name
        refusal = f"The model's backbone is {record.name}, and cannot change to {name}"
        if (name == PATCHES) != (record.name == PATCHES):
            raise BackboneError(f"{refusal}.")
        if name == PATCHES:
            key = record.fingerprint, image_size
            if key not in self._backbones:
                filters = contents.shared[PATCHES].load()
                self._backbones[key] = Patches(filters, image_size).freeze(self.device)
            return self._backbones[key]
        backbone = self.pretrained(name, image_size)
        if backbone.fingerprint == record.fingerprint:
            return backbone
        if backbone.name == record.name:
            raise BackboneError(
                f"The weights of {name} have changed since the model was made. Put the earlier "
                "ones in a folder (`hf download --revision` fetches them), and give --backbone."
            )
        raise BackboneError(f"{refusal}, which has other weights.")
