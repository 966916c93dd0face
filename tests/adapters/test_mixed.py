import pytest
import torch
from tiny_backbones import save_tiny_backbone

from budwood.adapters import ADAPTERS
from budwood.backbones import load_backbone
from budwood.experts.network import Network, features_under


@pytest.mark.parametrize(("family", "passes"), [("vit", 4), ("swin", 4), ("resnet", 6)])
def test_each_image_of_a_mixed_batch_gets_its_own_adapter(family, passes, tmp_path, monkeypatch):
    backbone = load_backbone(str(save_tiny_backbone(family, tmp_path)), 32, torch.device("cpu"))
    generator, plain = torch.Generator().manual_seed(0), Network(backbone, ())
    kinds = [("sign-rkr", 3), ("rkr", 2), ("sign-rkr", 3), ("sign-rkr", 5), ("sign-rkr", 3)]
    adapters = [ADAPTERS[name](backbone, rank=rank, generator=generator) for name, rank in kinds]
    networks = [plain, *map(plain.under, adapters)]
    networks.append(networks[1])
    pixels = torch.randint(256, (len(networks), 3, 32, 32), generator=generator)
    hidden = backbone.shared(pixels)
    alone = [n.features(h[None], p[None]) for n, h, p in zip(networks, hidden, pixels, strict=True)]

    calls, later = [], type(backbone).later
    monkeypatch.setattr(type(backbone), "later", lambda *given: calls.append(1) or later(*given))
    together = features_under(networks, hidden, pixels)
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=1e-5)
    assert len(calls) == passes
