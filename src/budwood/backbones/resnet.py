"""ResNet."""

import torch
from torch import Tensor, nn

from budwood.backbones.checkpoint import Checkpoint
from budwood.backbones.convolution import Convolution
from budwood.backbones.pretrained import Pretrained


class ResNet(Pretrained):
    def __init__(self, checkpoint: Checkpoint, image_size: int) -> None:
        network = checkpoint.network.to(memory_format=torch.channels_last)
        for path, layer in list(network.layer4.named_modules()):
            if type(layer) is nn.Conv2d:
                network.layer4.set_submodule(path, Convolution(layer))
        super().__init__(
            checkpoint,
            image_size,
            input_size=image_size,
            stem=nn.Sequential(network.conv1, network.bn1, network.act1, network.maxpool),
            blocks=[*network.layer1, *network.layer2, *network.layer3, *network.layer4],
        )

    def positions(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(2).transpose(1, 2)

    def later(self, hidden: Tensor) -> Tensor:
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        return self.later_blocks(hidden).float().mean(dim=(2, 3))
