import pytest
import torch

from budwood.adapters import ADAPTERS
from budwood.backbones import fast_precision, load_backbone, mixed_precision, precision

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
    if device == "cuda" or precision.has_bfloat16(backbone.device):
        assert not torch.equal(fast, exact)
    assert torch.equal(glaring[0], fast[0])
    assert torch.cosine_similarity(alone, fast[:1]) > 0.995
    assert torch.equal(network(pixels), exact)


@pytest.mark.parametrize(
    ("allowed", "native", "dtype"),
    [
        ("AVX512", True, torch.bfloat16),
        ("AVX512", False, torch.float32),
        ("AVX2", True, torch.float32),
    ],
)
def test_bfloat16_is_used_only_where_the_cpu_has_it(allowed, native, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: allowed)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    with mixed_precision(torch.device("cpu")):
        assert (torch.eye(2) @ torch.eye(2)).dtype == dtype
