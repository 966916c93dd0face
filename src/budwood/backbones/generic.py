"""Any other timm network that is a stem, a run of blocks and a head.

timm's `forward_intermediates` can stop at a block but not go on from one, as each expert must from
the shared blocks. So the network is cut in three, along the path that one image is seen to take.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from budwood.backbones.base import Layer, Reach, with_children
from budwood.backbones.checkpoint import FAULTS, Checkpoint
from budwood.backbones.linear import Linear
from budwood.backbones.pretrained import Pretrained, patches_across
from budwood.errors import BackboneError

TRUNKS = ("blocks", "stages", "layers", "features")  # timm's names for the run of blocks
READ_BLOCKS = 2  # before the last, which the network's own pooling reads

Calls = dict[nn.Module, dict[str, Any]]  # the modules that ran, in order, with their keywords


class Generic(Pretrained):
    def __init__(self, checkpoint: Checkpoint, image_size: int) -> None:
        try:
            self._take_apart(checkpoint, image_size)
        except (AttributeError, *FAULTS) as error:
            raise BackboneError(
                f"{checkpoint.name} cannot be used at {image_size} px: {error}"
            ) from error

    def _take_apart(self, checkpoint: Checkpoint, image_size: int) -> None:
        network = checkpoint.network.eval()
        trunk = _trunk_of(network)
        input_size = _fit_to(network, image_size)
        _expose_layers(network)
        image = torch.linspace(-1, 1, 3 * input_size**2).view(1, 3, input_size, input_size)
        whole, calls = _watch(network, image)

        blocks = [_Block(block, calls.get(block, {})) for block in network.get_submodule(trunk)]
        ran = list(calls)
        children = dict(network.named_children())
        last = ran.index(blocks[-1].block)
        after = {name: child for name, child in children.items() if child in ran[last + 1 :]}
        passed = {name: nn.Identity() for name in after} | {trunk: nn.Sequential()}
        stem = _Stem(with_children(network, children | passed))

        has_tokens = stem(image).dim() == 3
        # A convolutional network's first quarter has too few channels to tell domains apart.
        cut = None if has_tokens else math.ceil(len(blocks) / 2)
        super().__init__(
            checkpoint, image_size, input_size=input_size, stem=stem, blocks=blocks, cut=cut
        )
        self.runs_on_mps = has_tokens
        self.pooling = _Pooling(network, after, ran)
        self.prefix_tokens = getattr(network, "num_prefix_tokens", 0)
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"
        self.called = {path for path, module in self.named_modules() if module in calls}

        hidden = self.shared_blocks(stem(image))
        side = math.isqrt(self.positions(hidden).shape[1])
        if side**2 != self.positions(hidden).shape[1]:
            raise ValueError("its positions are no square grid")
        if not torch.allclose(self.pooling(self.later_blocks(hidden)), whole, 1e-3, 1e-4):
            raise ValueError("its blocks do not run one after another")
        self.width = self.later(hidden).shape[1]

    def positions(self, hidden: Tensor) -> Tensor:
        if hidden.dim() == 3:
            return hidden[:, self.prefix_tokens :]
        return hidden.flatten(1, 2) if self.channels_last else hidden.flatten(2).transpose(1, 2)

    def later(self, hidden: Tensor) -> Tensor:
        """The mean normed position of two late blocks, then the network's own pooled features."""
        outputs = [hidden := block(hidden) for block in self.later_blocks]
        read = outputs[-1 - READ_BLOCKS : -1]
        means = [_normed(self.positions(output)).mean(dim=1) for output in read]
        return torch.cat([*means, _normed(self.pooling(hidden))], dim=1)

    def layers(self, reach: Reach) -> dict[str, Layer]:
        """Not those whose weight is used with no call, or that compute in a way of their own."""
        return {
            path: layer
            for path, layer in super().layers(reach).items()
            if path in self.called
            and type(layer) in (Linear, nn.Conv2d)
            and getattr(layer, "padding_mode", "zeros") == "zeros"
            and not isinstance(getattr(layer, "padding", ()), str)
        }


class _Stem(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.forward_features(x)


class _Block(nn.Module):
    """A block with what its network hands it beside the input, such as rotary positions."""

    def __init__(self, block: nn.Module, keywords: Mapping[str, Any]) -> None:
        super().__init__()
        self.block = block
        self.settings = {key: v for key, v in keywords.items() if not isinstance(v, Tensor)}
        for key in keywords.keys() - self.settings.keys():
            self.register_buffer(key, keywords[key], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x, **self.settings, **self._buffers)


class _Pooling(nn.Module):
    """From the last block's output to what the network's classifier would read."""

    def __init__(self, network: Any, after: Mapping[str, nn.Module], ran: list[nn.Module]) -> None:
        super().__init__()
        self.network = with_children(network, after)
        self.network._parameters, self.network._buffers = {}, {}
        end = ran.index(network)
        self.before_head = [name for name, child in after.items() if child in ran[:end]]

    def forward(self, x: Tensor) -> Tensor:
        for name in self.before_head:
            x = self.network.get_submodule(name)(x)
        return self.network.forward_head(x, pre_logits=True)


def _trunk_of(network: nn.Module) -> str:
    for name, child in network.named_children():
        if name in TRUNKS and isinstance(child, nn.Sequential | nn.ModuleList) and len(child) > 1:
            return name
    raise ValueError("it has no single run of blocks to cut in two")


def _fit_to(network: Any, image_size: int) -> int:
    """The size that the network will see: whole patches, or its own if it takes no other."""
    if hasattr(network, "set_input_size") and hasattr(network, "num_prefix_tokens"):
        patch_size = network.patch_embed.patch_size[0]
        size = patch_size * patches_across(image_size, patch_size)
        network.set_input_size(img_size=(size, size))
        return size
    if network.pretrained_cfg.get("fixed_input_size"):
        return network.pretrained_cfg["input_size"][-1]
    # Where a layer's stride is its kernel, as in ConvNeXt, a remainder would be cut off.
    tilings = [
        layer.stride[0]
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.stride == layer.kernel_size
    ]
    return math.prod(tilings) * patches_across(image_size, math.prod(tilings))


def _expose_layers(network: nn.Module) -> None:
    """A task's own statistics stand in for a whole BatchNorm, so its activation must come out."""
    for path, module in list(network.named_modules()):
        if type(module) is nn.Linear:
            network.set_submodule(path, Linear(module.weight, module.bias).eval())
        elif isinstance(module, BatchNormAct2d):
            norm = nn.BatchNorm2d(module.num_features, module.eps, affine=module.affine)
            norm.load_state_dict(module.state_dict(), strict=False, assign=True)
            network.set_submodule(path, nn.Sequential(norm, module.act).eval())


def _watch(network: Any, image: Tensor) -> tuple[Tensor, Calls]:
    """The pooled features, and the calls on the way. The network itself marks the head's start."""
    calls: Calls = {}

    def note(module: nn.Module, arguments: Iterable[Any], keywords: dict[str, Any]) -> None:
        calls[module] = keywords

    hooks = [each.register_forward_pre_hook(note, with_kwargs=True) for each in network.modules()]
    features = network.forward_features(image)
    calls[network] = {}
    pooled = network.forward_head(features, pre_logits=True)
    for hook in hooks:
        hook.remove()
    return pooled, calls


def _normed(x: Tensor) -> Tensor:
    return F.layer_norm(x.float(), x.shape[-1:])
