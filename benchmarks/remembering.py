"""Accuracy runs pass the same images through the same frozen networks. Once will do."""

import hashlib

import torch

from budwood.backbones.companion import Companion
from budwood.backbones.pretrained import Pretrained
from budwood.experts.network import Network


def remember_frozen_outputs():
    """Returns what is remembered, so that it can be cleared."""
    known = {}

    def by_row(compute, key, pixels):
        if torch.compiler.is_exporting():
            return compute(slice(None))
        names = [(*key, hashlib.sha256(row.contiguous().numpy()).digest()) for row in pixels]
        if missing := [row for row, name in enumerate(names) if name not in known]:
            outputs = zip(*compute(missing), strict=True)
            known.update(zip((names[row] for row in missing), outputs, strict=True))
        return [torch.stack(each) for each in zip(*map(known.get, names), strict=True)]

    shared, final, maps = Pretrained.shared, Network.features, Companion.forward

    def remembered_shared(self, pixels):
        if torch.is_grad_enabled() or torch.is_autocast_enabled(self.device.type):
            return shared(self, pixels)  # for training
        return by_row(lambda rows: [shared(self, pixels[rows])], ["shared", self.name], pixels)[0]

    def remembered_final(self, hidden, pixels):
        if not isinstance(self.backbone, Pretrained):
            return final(self, hidden, pixels)
        key = ["final", self.backbone.name, self.key]
        return by_row(lambda rows: [final(self, hidden[rows], pixels[rows])], key, pixels)[0]

    Pretrained.shared, Network.features = remembered_shared, remembered_final
    Companion.forward = lambda self, x: by_row(lambda rows: maps(self, x[rows]), ["maps"], x)
    return known
