"""How many images to run at once."""

import torch

from budwood.backbones.base import Backbone

CPU_PIXELS = 8 * 224**2  # more would spill a layer's activations out of the cache
CARD_BYTES_PER_PIXEL = 4000


def batch_size_for(backbone: Backbone) -> int:
    pixels, most = CPU_PIXELS, 128
    if backbone.device.type == "cuda":
        memory = torch.cuda.get_device_properties(backbone.device).total_memory
        pixels, most = memory // CARD_BYTES_PER_PIXEL, 512
    return min(most, max(1, pixels // backbone.image_size**2))
