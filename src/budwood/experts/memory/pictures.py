"""The few pictures of each class that a model keeps if asked to, for training adapters on."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from budwood.errors import ModelError
from budwood.experts.expert import Expert, in_memory
from budwood.experts.lessons.dataset import Dataset

QUALITY = 92


def kept_pictures(expert: Expert) -> Dataset:
    seen = expert.seen_images() if expert.pictures else {}
    labels = {digest: label for digest, label in seen.items() if digest.hex() in expert.pictures}

    def read(wanted: Collection[bytes]) -> Iterator[tuple[bytes, Tensor]]:
        return ((digest, _decoded(expert, digest)) for digest in labels if digest in wanted)

    return Dataset(labels, read)


def keeping(expert: Expert, most: int, offered: Dataset) -> Expert:
    """With each class's pictures of the lowest hashes, so that order has no say in which."""
    seen = expert.seen_images() if most else {}
    by_class = defaultdict(list)
    for digest, label in seen.items():
        if digest in offered.labels or digest.hex() in expert.pictures:
            by_class[label].append(digest)
    wanted = [digest for own in by_class.values() for digest in sorted(own)[:most]]
    if {digest.hex() for digest in wanted} == expert.pictures.keys():
        return expert
    fresh = offered.read({digest for digest in wanted if digest.hex() not in expert.pictures})
    at_hand = {**expert.pictures, **{d.hex(): in_memory(_encoded(pixels)) for d, pixels in fresh}}
    return replace(expert, pictures={digest.hex(): at_hand[digest.hex()] for digest in wanted})


def _encoded(pixels: Tensor) -> Tensor:
    file, image = io.BytesIO(), Image.fromarray(pixels.permute(1, 2, 0).numpy())
    image.save(file, "JPEG", quality=QUALITY, subsampling=0)
    return torch.tensor(np.frombuffer(file.getvalue(), np.uint8))


def _decoded(expert: Expert, digest: bytes) -> Tensor:
    content, size = expert.pictures[digest.hex()]().numpy().tobytes(), expert.backbone.image_size
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        if (image.mode, image.size) != ("RGB", (size, size)):
            raise OSError("it is not of the model's size")
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)
    except (OSError, Image.DecompressionBombError) as error:
        raise ModelError(
            f"The model is damaged: a picture that '{expert.name}' keeps cannot be read. "
            "Drop them with --keep 0."
        ) from error
