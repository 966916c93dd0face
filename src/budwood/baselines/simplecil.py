import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.backbones import Backbone
from budwood.baselines.base import Needs, Setting
from budwood.baselines.built_in import Stepwise


class SimpleCIL(Stepwise):
    """The class whose mean feature is nearest in angle (Zhou et al., 2023)."""

    needs = Needs(pretraining=True, only_features=True)

    def __init__(self, setting: Setting, *, backbone: Backbone) -> None:
        super().__init__(setting)
        self.backbone = backbone
        self.sums = torch.zeros(0, backbone.width, device=setting.device)

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.sums = F.pad(self.sums, (0, 0, 0, len(self.classes) - len(self.sums)))
        self.sums.index_add_(0, targets, self.backbone(pixels))

    def scores(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels) @ F.normalize(self.sums).T

    @property
    def stored_bytes(self) -> int:
        return self.sums.nbytes
