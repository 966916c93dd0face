"""What every family promises."""

import pytest
import torch
from tiny_backbones import FAMILIES, GENERIC, save_tiny_backbone
from torch import nn

from budwood.backbones import choose_device, load_backbone
from budwood.backbones.swin import RelativeBias

CPU = torch.device("cpu")


@pytest.fixture(scope="module", params=FAMILIES + GENERIC)
def folder(request, tmp_path_factory):
    return str(save_tiny_backbone(request.param, tmp_path_factory.mktemp(request.param)))


@pytest.fixture
def backbone(folder):
    return load_backbone(folder, 32, CPU)


@pytest.mark.parametrize("size", [16, 28, 33, 72, 84, 112])
def test_any_size_works_and_loses_no_edge(folder, backbone, size, photos):
    resized = load_backbone(folder, size, CPU)
    pixels = photos(size)
    features = resized(pixels)
    assert features.shape == (2, resized.width)
    assert resized.fingerprint == backbone.fingerprint
    for edge in (pixels[..., -1], pixels[..., -1, :], pixels[..., 0], pixels[..., 0, :]):
        edge.bitwise_not_()
        assert not torch.equal(resized(pixels), features)
        edge.bitwise_not_()


def test_features_ignore_the_type_and_layout_of_pixels(backbone, photos):
    pixels = photos(32)
    for same in (pixels.float(), pixels.contiguous(memory_format=torch.channels_last)):
        assert torch.equal(backbone(same), backbone(pixels))


def test_features_ignore_batch_mates(backbone, photos):
    batch = torch.cat([photos(32), 255 - photos(32).repeat(20, 1, 1, 1)])
    with torch.no_grad():
        torch.testing.assert_close(backbone(batch)[:1], backbone(batch[:1]), atol=1e-5, rtol=1e-5)


def test_the_two_parts_make_the_whole_and_leave_their_inputs_alone(backbone, photos):
    pixels = photos(32).float()
    with torch.no_grad():
        hidden = backbone.shared(pixels)
        kept = hidden.clone()
        assert torch.equal(backbone.later(hidden), backbone(pixels))
    assert torch.equal(hidden, kept)
    assert torch.equal(pixels, photos(32).float())


def test_summary_is_the_mean_and_log_deviation(backbone, photos):
    hidden = backbone.shared(photos(32))
    mean, log_deviation = backbone.summary(hidden).chunk(2, dim=1)
    positions = backbone.positions(hidden)
    assert positions.shape[1] in (4, 16, 64)  # a square grid, so no class token
    torch.testing.assert_close(mean, positions.mean(1))
    torch.testing.assert_close(
        log_deviation.exp(), positions.std(1, correction=0), atol=2e-3, rtol=0
    )
    assert backbone.summary(torch.zeros_like(hidden)).isfinite().all()


def test_mixed_precision_still_gives_float32(backbone, photos):
    with torch.autocast("cpu", torch.bfloat16):
        hidden = backbone.shared(photos(32))
        features, summary = backbone.later(hidden), backbone.summary(hidden)
    assert features.dtype == summary.dtype == torch.float32
    assert torch.cosine_similarity(features, backbone(photos(32))).min() > 0.99


def test_it_stays_frozen(backbone, photos):
    before = backbone(photos(32))
    nn.Sequential(backbone).train()
    assert not any(module.training for module in backbone.modules())
    assert not before.requires_grad
    assert torch.equal(backbone(photos(32)), before)


def test_a_view_shares_every_tensor_that_it_keeps(backbone):
    path, layer = next(iter(backbone.layers("later").items()))
    view = backbone.view({path: nn.Identity()})
    assert isinstance(view.get_submodule(path), nn.Identity)
    assert backbone.get_submodule(path) is layer
    assert set(view.parameters()) == set(backbone.parameters()) - set(layer.parameters())
    with pytest.raises(KeyError, match="misspelt"):
        backbone.view({"later_blocks.misspelt": nn.Identity()})


def test_pixels_of_another_size_are_refused(backbone, photos):
    with pytest.raises(ValueError, match="32"):
        backbone(photos(48))


def test_a_small_swin_window_keeps_the_bias_of_each_offset():
    table = torch.arange(13 * 13 * 2.0).view(-1, 2)
    full = RelativeBias(table, window=7)().view(2, 7, 7, 7, 7)
    small = RelativeBias(table, window=3)().view(2, 3, 3, 3, 3)
    assert torch.equal(small, full[:, :3, :3, :3, :3])


def test_only_transformers_go_to_mps(backbone, monkeypatch):
    monkeypatch.setattr(type(backbone), "to", lambda self, device: device.type)
    is_convolutional = any(word in backbone.name for word in ("resnet", "efficientnet", "convnext"))
    assert backbone.freeze(torch.device("mps")) == ("cpu" if is_convolutional else "mps")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_cuda_computes_in_true_float32(folder, backbone, photos):
    on_card = load_backbone(folder, 32, choose_device("cuda"))
    assert on_card.fingerprint == backbone.fingerprint
    torch.testing.assert_close(on_card(photos(32)).cpu(), backbone(photos(32)), atol=5e-5, rtol=0)
