"""What an inspector remembers of the good parts, and how strange each is to the others."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.errors import ModelError
from budwood.experts import policy
from budwood.experts.expert import Expert
from budwood.experts.inspection import inspector as looking
from budwood.experts.inspection.inspector import Examples, codes_of, patches_of

SKETCH = 64  # random directions, along which they are chosen


@dataclass
class Bank:
    """A coreset of good patches, each with its image's place, and some images' strangest ones."""

    patches: Tensor = field(default_factory=lambda: torch.empty(0))
    owners: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    examples: dict[bytes, Tensor] = field(default_factory=dict)  # as codes
    spot_size: int = 1

    def absorb(self, patches: Tensor, first_owner: int) -> None:
        owners = torch.arange(len(patches)).repeat_interleave(patches.shape[1]) + first_owner
        candidates = torch.cat([self.patches, patches_of(codes_of(patches)).flatten(0, 1)])
        chosen = _coreset(candidates)
        self.patches, self.owners = candidates[chosen], torch.cat([self.owners, owners])[chosen]

    def codes(self, digests: Collection[bytes]) -> Tensor:
        return torch.stack([self.examples[digest] for digest in digests])

    def likes(self, example: bytes, others: Collection[bytes], reach: float) -> int:
        """How many others share its strangest patches. The coreset keeps too few to tell."""
        cosines = patches_of(self.examples[example]) @ patches_of(self.codes(others)).mT
        strangeness = looking.chord(cosines.amax(dim=2))[:, : self.spot_size].mean(dim=1)
        return int((strangeness < reach).sum()) - 1


class Memory:
    """A bank of patches and, but for a model of format 2, a bank of regions."""

    def __init__(self, expert: Expert | None = None) -> None:
        self.good: list[bytes] = []  # all that the banks were chosen from
        self.scenes = torch.empty(0, dtype=torch.long)  # theirs: near-duplicates share a number
        self.banks = [Bank(), Bank()]
        if expert and expert.inspector and expert.examples:
            stored, inspector = expert.examples(), expert.inspector
            self.good = stored.good
            self.scenes = torch.arange(len(self.good)) if stored.scenes is None else stored.scenes
            parts = [(inspector.good, stored.owners, stored.codes, stored.spot_size)]
            if inspector.regions is not None:
                parts += [(inspector.regions, stored.region_owners, stored.region_codes, 1)]  # type: ignore[list-item]
            if any(o is None or len(o) != len(p) or n > c.shape[1] for p, o, c, n in parts):
                raise ModelError(f"The model is damaged: the patches of '{expert.name}' disagree.")
            self.banks = [
                Bank(patches, owners, dict(zip(stored.digests, codes, strict=True)), spot_size)
                for patches, owners, codes, spot_size in parts
            ]

    @property
    def examples(self) -> list[bytes]:
        return sorted(self.banks[0].examples)

    def stored(self) -> Examples:
        (own, *others), digests = self.banks, self.examples
        regions = [part for bank in others for part in (bank.owners, bank.codes(digests))]
        codes = own.codes(digests)
        return Examples(self.good, own.owners, digests, codes, own.spot_size, self.scenes, *regions)

    def keep_examples(self, digests: Collection[bytes]) -> None:
        for bank in self.banks:
            bank.examples = {digest: x for digest, x in bank.examples.items() if digest in digests}

    def keep_good(self, digests: Collection[bytes]) -> None:
        stays = torch.tensor([digest in digests for digest in self.good], dtype=torch.bool)
        for bank in self.banks:
            bank.patches, owners = bank.patches[stays[bank.owners]], bank.owners[stays[bank.owners]]
            bank.owners = stays.cumsum(dim=0)[owners] - 1
        self.good = [digest for digest in self.good if digest in digests]
        self.scenes = self.scenes[stays]

    def add_good(self, digests: list[bytes], patches: Tensor) -> None:
        self.banks[0].spot_size = looking.spot_size(patches.shape[1])
        self._absorb(digests, self._looks(patches))
        self.add_examples(digests, patches)

    def add_examples(self, digests: list[bytes], patches: Tensor) -> None:
        for bank, own in zip(self.banks, self._looks(patches), strict=True):
            size = math.ceil(policy.EXAMPLE_SHARE * own.shape[1])
            strange = looking.spot(own, self.distances(bank, digests, own), size)
            bank.examples.update(zip(digests, codes_of(strange), strict=True))

    def take_for_good(self, examples: list[bytes]) -> None:
        """By their strangest patches, which are all that is left of them."""
        self._absorb(examples, [patches_of(bank.codes(examples)) for bank in self.banks])

    def distances(self, bank: Bank, digests: list[bytes], patches: Tensor) -> Tensor:
        """From each patch to the bank, which a good image's scene and its likes are left out of."""
        scenes, columns = self.scenes[bank.owners].unique(return_inverse=True)
        own_scenes, twins = self._scene_of(), min(policy.TWINS, len(scenes) // 10)

        def cosines(digest: bytes, own: Tensor) -> Tensor:
            found = own @ bank.patches.T
            if digest not in own_scenes:
                return found.amax(dim=1)
            by_scene = found.new_full((len(own), len(scenes)), -1)
            by_scene.scatter_reduce_(1, columns.expand_as(found), found, "amax")
            by_scene[:, scenes == own_scenes[digest]] = -1
            by_scene[:, by_scene.mean(dim=0).topk(twins).indices] = -1
            nearest = by_scene.amax(dim=1)
            # With no other scene, it can only be compared with itself.
            return torch.where(nearest > -1, nearest, own @ own.mean(dim=0))

        return looking.chord(torch.stack(list(map(cosines, digests, patches))))

    def held_out(self, bank: Bank) -> dict[bytes, float]:
        """Each good example's strangeness, as a new good part's would be.

        A scene that was filmed at length is what the camera will see again. Other scenes would
        overstate how it varies, and its own frames would understate it.
        """
        scene_of, (main, lasting) = self._scene_of(), self._recurring_scenes()
        digests = [digest for digest in self.examples if digest in scene_of]
        distances = self.distances(bank, digests, patches_of(bank.codes(digests)))
        measured = looking.strangest(distances, bank.spot_size)
        allowed = policy.UNMEASURED * self._unit()
        scenes = torch.tensor([scene_of[digest] for digest in digests])
        measured[torch.isin(scenes, lasting) & (measured > allowed)] = allowed
        measured[torch.isin(scenes, main)] = allowed
        return dict(zip(digests, measured.tolist(), strict=True))

    def set_strays_aside(self) -> dict[bytes, float]:
        """A defect among the good parts would let its like pass. Returns how far out each is."""
        strays: dict[bytes, float] = {}
        banks = self.banks if len(self.good) >= FEWEST_FOR_UNKNOWN else []
        for bank, least in zip(banks, (policy.FAR_OUT, policy.STRAY_BY_REGIONS), strict=False):
            held_out = self.held_out(bank)
            fence = far_out(held_out, least)
            far = [digest for digest, strangeness in held_out.items() if strangeness > fence]
            lone = [digest for digest in far if bank.likes(digest, far, fence) <= policy.TWINS]
            strays |= {digest: held_out[digest] / fence for digest in lone}
        scene_of = self._scene_of()
        scenes = {scene_of[d] for d in strays} - {*torch.cat(self._recurring_scenes()).tolist()}
        self.keep_good({digest for digest in self.good if scene_of[digest] not in scenes})
        return {digest: far for digest, far in strays.items() if scene_of[digest] in scenes}

    def _looks(self, patches: Tensor) -> list[Tensor]:
        return [patches, looking.regions_of(patches)][: len(self.banks)]

    def _absorb(self, digests: list[bytes], looks: list[Tensor]) -> None:
        first = len(self.good)
        self.good = [*self.good, *digests]
        self.banks[0].absorb(looks[0], first)
        unused = int(self.scenes.max()) + 1 if first else 0
        self.scenes = torch.cat([self.scenes, torch.arange(len(digests)) + unused])
        for bank, regions in zip(self.banks[1:], looks[1:], strict=True):
            self._join_scenes(bank, regions, first)
            bank.absorb(regions, first)

    def _join_scenes(self, bank: Bank, regions: Tensor, first: int) -> None:
        """An image that shows nothing new joins the scene that most of its regions are nearest."""
        reach, (images, each) = policy.SAME_SCENE * self._unit(), regions.shape[:2]
        seen = torch.cat([bank.patches, regions.flatten(0, 1)])
        owners = torch.cat([bank.owners, torch.arange(images).repeat_interleave(each) + first])
        for place, own in enumerate(regions):
            if before := len(bank.owners) + place * each:
                cosines, nearest = (own @ seen[:before].T).max(dim=1)
                if looking.chord(cosines).max() < reach:
                    self.scenes[first + place] = self.scenes[owners[nearest]].mode().values

    def _scene_of(self) -> dict[bytes, int]:
        return dict(zip(self.good, self.scenes.tolist(), strict=True))

    def _recurring_scenes(self) -> tuple[Tensor, Tensor]:
        """Those that fill much of the lesson, and those that are far longer than a usual one."""
        scenes, sizes = self.scenes.unique(return_counts=True)
        is_main = (sizes > max(1, len(self.good) / FEWEST_FOR_UNKNOWN)) | (len(sizes) == 1)
        usual = sizes.median() if len(sizes) >= FEWEST_FOR_UNKNOWN else 1
        return scenes[is_main], scenes[sizes > policy.TWINS * usual]

    def _unit(self) -> float:
        some = self.banks[0].patches[:: math.ceil(len(self.banks[0].patches) / 512)]
        return float(looking.chord(some @ some.T).median())


def far_out(held_out: Mapping[bytes, float], least: float = policy.FAR_OUT) -> float:
    """Tukey's outer fence, which a few defects cannot move, or more where parts are very alike."""
    low, median, high = torch.tensor([*held_out.values()]).quantile(torch.tensor([0.25, 0.5, 0.75]))
    return float(max(high + 3 * (high - low), least * median))


def _coreset(patches: Tensor) -> Tensor:
    """Greedy k-centre: each next patch is the farthest from those before, so rare ones stay."""
    if len(patches) <= policy.BANK:
        return torch.arange(len(patches))
    directions = torch.randn(patches.shape[1], SKETCH, generator=torch.Generator().manual_seed(0))
    points = patches @ directions
    halves = points.square().sum(dim=1) / 2
    gaps, chosen = torch.full_like(halves, math.inf), [0]
    while len(chosen) < policy.BANK:
        last = chosen[-1]
        torch.minimum(
            gaps, torch.addmv(halves + halves[last], points, points[last], alpha=-1), out=gaps
        )
        gaps[last] = -math.inf
        chosen.append(int(gaps.argmax()))
    return torch.tensor(chosen)
