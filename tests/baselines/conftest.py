import pytest
import torch
from sklearn.datasets import load_digits
from tiny_backbones import save_tiny_backbone

from budwood.backbones import load_backbone


@pytest.fixture(scope="session")
def digits():
    """Gives real 8×8 digits of the classes asked for, shuffled, as (images, labels)."""
    data = load_digits()
    order = torch.randperm(len(data.target), generator=torch.Generator().manual_seed(0))
    grey = (torch.tensor(data.images)[order] * 255 / 16).byte()
    images = grey[:, None].expand(-1, 3, -1, -1)
    labels = [str(digit) for digit in data.target[order]]

    def choose(classes, count=None, *, test=False):
        rows = [row for row, label in enumerate(labels) if label in classes]
        rows = [row for row in rows if (row < 300) == test][:count]
        return images[rows], [labels[row] for row in rows]

    return choose


@pytest.fixture(scope="session")
def vit_folder(tmp_path_factory):
    return save_tiny_backbone("vit", tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def vit(vit_folder):
    return load_backbone(str(vit_folder), 16, torch.device("cpu"))


@pytest.fixture(scope="session")
def teach():
    """Streams images to a learner, by default in the protocols' batches of ten."""

    def stream(learner, images, labels, batch_size=10):
        for start in range(0, len(labels), batch_size):
            learner.observe(images[start : start + batch_size], labels[start : start + batch_size])
        return learner

    return stream


@pytest.fixture(scope="session")
def accuracy():
    def measure(learner, images, labels):
        return sum(a == b for a, b in zip(learner.predict(images), labels, strict=True)) / len(
            labels
        )

    return measure
