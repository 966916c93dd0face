"""An expert's second look, if it has a normal class: patch by patch, against the good parts'.

A small defect hardly moves the features of a whole image, but its own patch is far from any good
one. As in PatchCore and AnomalyDINO, an image is as strange as its strangest patches. A missing
piece leaves no strange patch, so each region is also compared with the same region of good parts.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.heads.head import Head
from budwood.experts.heads.unknown import conformal_levels
from budwood.experts.views import FINAL
from budwood.experts.views.grids import on_grid

IMAGES_AT_ONCE = 8


class Inspection(NamedTuple):
    probabilities: Tensor
    unknown_level: Tensor
    anomaly: Tensor  # 1 at the default unknown rate's threshold
    patches: Tensor  # (images, positions): each one's own anomaly


class Examples(NamedTuple):
    """What an inspector needs to learn more."""

    good: list[bytes]  # the images that its good patches were chosen from
    owners: Tensor  # each such patch's place among them
    digests: list[bytes]  # some images of every class
    codes: Tensor  # their strangest patches: (images, patches, channels)
    spot_size: int
    # Format 2 has none of these.
    scenes: Tensor | None = None  # the good images'
    region_owners: Tensor | None = None
    region_codes: Tensor | None = None


@dataclass(frozen=True)
class Inspector:
    """Patches are rows of unit length."""

    normal: int  # the class's place
    good: Tensor  # a coreset of its patches
    defects: Tensor  # the strangest patches of the other classes' images
    targets: Tensor  # their classes
    head: Head  # reads `spot_features`
    scale: Tensor  # held-out good parts' strangeness: its mean, its deviation and the threshold
    knots: Tensor  # the same in deviations, for `conformal_levels`
    regions: Tensor | None = None  # a coreset of the normal class's. Format 2 has none.
    region_weight: Tensor | None = None  # turns their distances into those of patches

    def judge(self, patches: Tensor, probabilities: Tensor) -> Inspection:
        """Second thoughts on the probabilities that whole images gave."""
        usual, deviation, threshold = self.scale.unbind()
        heat = distances = distances_to(self.good, patches)
        if self.regions is not None and self.region_weight is not None:
            misplaced = self.region_weight * distances_to(self.regions, regions_of(patches))
            heat = torch.maximum(distances, on_positions(misplaced, distances.shape[1]))
        strangeness = strangest(heat)
        standard = (strangeness - usual) / deviation

        spots = self.head.logits({FINAL: spot_features(patches, distances)})
        is_normal = torch.arange(probabilities.shape[1]) == self.normal
        excess = (standard - policy.SUSPECT).clamp(min=-policy.MOST_TRUST)
        suspicion = policy.SUSPICION * excess[:, None] * is_normal
        logits = ((probabilities + 1e-12).log() + spots) / 2 - suspicion * bool(len(self.knots))

        # Defects vary more than good parts do. So a spot is measured from the taught defects, and
        # is forgiven as much again as it lies nearer to them than to the good patches.
        if len(self.defects):
            own = spot(patches, distances, spot_size(distances.shape[1]))
            unexplained = 2 * distances_to(self.defects, own).mean(dim=1) - strangeness
            is_defect = logits.argmax(dim=1) != self.normal
            standard = torch.where(is_defect, (unexplained - usual) / deviation, standard)
        levels = conformal_levels(standard, self.knots)
        anomalies = strangeness / threshold, heat / threshold
        return Inspection(logits.softmax(dim=1), levels, *anomalies)

    def narrowed(self, places: Sequence[int]) -> Self:
        """To these classes, of which the normal one must be one."""
        is_among = self.targets[:, None] == torch.tensor(places)
        rows, targets = is_among.nonzero().T
        return replace(
            self,
            normal=places.index(self.normal),
            defects=self.defects[rows],
            targets=targets,
            head=self.head.narrowed(places),
        )


def regions_of(patches: Tensor) -> Tensor:
    """Mean patches on a coarse grid. Each place flips its own signs, so it matches only itself."""
    side = math.isqrt(patches.shape[1])
    grid = on_grid(patches.mT.unflatten(2, (side, side)), min(policy.REGIONS_ACROSS, side))
    regions = F.normalize(grid.flatten(2).mT, dim=2)
    # From a hash, since a random number generator may change between releases.
    bits = np.frombuffer(hashlib.shake_256(b"regions").digest(regions[0].numel()), np.uint8) & 1
    return regions * torch.tensor(2 * bits.astype(np.float32) - 1).view(regions.shape[1:])


def on_positions(by_region: Tensor, positions: int) -> Tensor:
    across = math.isqrt(by_region.shape[1])
    return on_grid(by_region.unflatten(1, (across, across)), math.isqrt(positions)).flatten(1)


def distances_to(bank: Tensor, patches: Tensor) -> Tensor:
    """From each of (images, positions, channels) to the nearest in the bank."""
    nearest = [(few @ bank.T).amax(dim=2) for few in patches.split(IMAGES_AT_ONCE)]
    return chord(torch.cat(nearest))


def chord(cosines: Tensor) -> Tensor:
    return (2 - 2 * cosines).clamp(min=1e-6).sqrt()


def spot_size(positions: int) -> int:
    return max(1, round(policy.SPOT_SHARE * positions))


def strangest(distances: Tensor, size: int | None = None) -> Tensor:
    return distances.topk(size or spot_size(distances.shape[1])).values.mean(dim=1)


def spot(patches: Tensor, distances: Tensor, size: int) -> Tensor:
    """Each image's strangest patches, the strangest first."""
    places = distances.topk(size).indices
    return patches.gather(1, places[..., None].expand(-1, -1, patches.shape[2]))


def spot_features(patches: Tensor, distances: Tensor, size: int | None = None) -> Tensor:
    """What an image's strangest patches look like, whatever lies around them."""
    return F.normalize(spot(patches, distances, size or spot_size(distances.shape[1])).mean(dim=1))


def codes_of(patches: Tensor) -> Tensor:
    """A byte a channel. A patch's length is known, so no scale is kept."""
    return (
        (patches * (127 / patches.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12))).round().char()
    )


def patches_of(codes: Tensor) -> Tensor:
    return F.normalize(codes.float(), dim=-1)
