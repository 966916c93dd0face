import pytest
import torch
from PIL import Image
from skimage import data
from torchvision.transforms.functional import pil_to_tensor


@pytest.fixture(scope="session")
def photos():
    """Gives two real photographs as uint8 pixels of the asked size."""
    originals = [Image.fromarray(data.astronaut()), Image.fromarray(data.coffee())]
    return lambda size: torch.stack([pil_to_tensor(o.resize((size, size))) for o in originals])
