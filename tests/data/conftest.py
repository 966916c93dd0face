import io
import zlib

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def png():
    """Makes a small PNG whose pixels depend on `seed`, a number or a name."""

    def png(seed=0, size=(8, 8)):
        rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
        file = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(file, "PNG")
        return file.getvalue()

    return png


@pytest.fixture
def folder(tmp_path, png):
    """Makes a folder with a different image under each name. A name ending in / is a folder."""

    def folder(*names):
        root = tmp_path / "data"
        root.mkdir(exist_ok=True)
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):
                (root / name).mkdir()
            else:
                (root / name).write_bytes(png(name))
        return root

    return folder
