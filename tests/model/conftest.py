from itertools import count

import pytest
from tiny_backbones import FAMILIES, save_tiny_backbone

from budwood import Model


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")
    return {family: save_tiny_backbone(family, root / family) for family in FAMILIES}


@pytest.fixture(scope="session")
def new_model(tmp_path_factory, backbones):
    """Makes a model in a fresh folder, kept as its `path`, on a tiny backbone or a real one."""
    root, numbers = tmp_path_factory.mktemp("models"), count()

    def make(backbone="vit", image_size=32, **options):
        path = root / str(next(numbers))
        model = Model(
            path, backbone=backbones.get(backbone, backbone), image_size=image_size, **options
        )
        model.path = path
        return model

    return make
