from collections.abc import Sequence

import torch
from torch import Tensor, nn

from budwood.baselines.dssae.vae import VAE
from budwood.baselines.parts.classifier import Classifier


class Expert(nn.Module):
    """A classifier over the classes it has met, and the autoencoder that draws images to it.

    Only the two networks are on the device: its methods take and give tensors on the CPU.
    """

    held_out_errors: Tensor  # sorted; of images in its buffer that the autoencoder never trained on

    def __init__(self, classifier: Classifier, autoencoder: VAE, device: str) -> None:
        super().__init__()
        self.classifier, self.autoencoder = classifier.to(device), autoencoder.to(device)
        self.device = device
        self.images: dict[str, int] = {}  # how many of each class, in the order of the head's rows
        self.register_buffer("held_out_errors", torch.zeros(0))

    @property
    def classes(self) -> list[str]:
        return list(self.images)

    def enrol(self, labels: Sequence[str]) -> Tensor:
        """Count the labels, give new ones a row in the head, and return each one's row."""
        for label in labels:
            self.images[label] = self.images.get(label, 0) + 1
        self.classifier.head.grow_to(len(self.images))
        classes = self.classes
        return torch.tensor([classes.index(label) for label in labels])

    def rename(self, old: str, new: str) -> None:
        self.images = {new if name == old else name: count for name, count in self.images.items()}

    def forget(self, name: str) -> None:
        if name in self.images:
            self.classifier.head.remove(self.classes.index(name))
            del self.images[name]

    @torch.no_grad()
    def errors(self, pixels: Tensor) -> Tensor:
        return self.autoencoder.score(pixels.to(self.device)).cpu()

    def probabilities(self, pixels: Tensor) -> Tensor:
        return self.classifier.logits(pixels.to(self.device)).softmax(dim=1).cpu()

    def unknown_level(self, errors: Tensor) -> Tensor:
        """The share of held-out images with a smaller error, counting this image as one more."""
        known = self.held_out_errors
        if not len(known):
            return torch.zeros_like(errors)
        as_unfamiliar = len(known) + 1 - torch.searchsorted(known, errors)
        # A handful of images cannot vouch for 95%, so past the worst of them a tail takes over.
        tail = (known[-1] / errors).clamp(max=1) ** 4
        return 1 - tail * as_unfamiliar / (len(known) + 1)

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}

    def load(self, images: dict[str, int], tensors: dict[str, Tensor]) -> None:
        self.images = images
        self.classifier.head.grow_to(len(images))
        self.held_out_errors = self.held_out_errors.new_zeros(len(tensors["held_out_errors"]))
        self.load_state_dict(tensors)
