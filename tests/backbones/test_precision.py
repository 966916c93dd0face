import pytest
import torch

from budwood.adapters import ADAPTERS
from budwood.backbones import fast_precision, load_backbone, precision

NEEDS_CARD = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CARD)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("without_bfloat16", [False, True])
@torch.no_grad()
def test_fast_features_are_close_and_ignore_batch_mates(
    device, without_bfloat16, photos, monkeypatch
):
    if without_bfloat16:
        monkeypatch.setattr(precision, "has_bfloat16", lambda device: False)
    backbone = load_backbone("facebook/dinov2-small", 56, torch.device(device))
    adapter = ADAPTERS["sign-rkr"](backbone, generator=torch.Generator().manual_seed(0))
    network, pixels = adapter.eval().attach(backbone), photos(56)
    exact = network(pixels)

    with fast_precision(backbone.device):
        fast, alone = network(pixels), network(pixels[:1])
        glaring = network(torch.cat([pixels[:1], torch.full_like(pixels[1:], 255)]))

    assert torch.cosine_similarity(fast, exact).min() > 0.98
    if device == "cuda" or torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        assert not torch.equal(fast, exact)
    assert torch.equal(glaring[0], fast[0])
    assert torch.cosine_similarity(alone, fast[:1]) > 0.995
    assert torch.equal(network(pixels), exact)
