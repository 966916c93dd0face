"""The backbone that takes any timm network. test_backbones.py has what all families promise."""

import pytest
import timm
import torch
import torch.nn.functional as F
from pictures import digits, textures
from safetensors.torch import load_file
from tiny_backbones import GENERIC, save_timm_backbone, save_tiny_backbone

from budwood import Model
from budwood.adapters import ADAPTERS
from budwood.backbones import load_backbone

CPU = torch.device("cpu")


@pytest.fixture(scope="module", params=GENERIC)
def folder(request, tmp_path_factory):
    return save_tiny_backbone(request.param, tmp_path_factory.mktemp(request.param))


def timm_network(folder):
    network = timm.create_model(f"local-dir:{folder}", num_classes=0)
    network.load_state_dict(load_file(folder / "model.safetensors"))
    return network


@torch.no_grad()
def assert_matches_timm(name, reference, pixels):
    """The features end in timm's own, and the shared blocks give one of timm's intermediates."""
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    inputs = (pixels / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1)
    backbone = load_backbone(str(name), pixels.shape[-1], CPU)
    pooled = reference.eval()(inputs)
    features = backbone(pixels)[:, -pooled.shape[1] :]
    torch.testing.assert_close(features, F.layer_norm(pooled, pooled.shape[1:]), atol=1e-3, rtol=0)

    every_block = {"extra_blocks": True} if hasattr(reference, "stage_ends") else {}
    maps = reference.forward_intermediates(inputs, intermediates_only=True, **every_block)
    positions = backbone.positions(backbone.shared(pixels))
    grids = [each.flatten(2).mT for each in maps]
    assert any(
        g.shape == positions.shape and torch.allclose(g, positions, atol=1e-3) for g in grids
    )


@pytest.mark.parametrize(
    "name",
    ["mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "convnext_tiny.fb_in22k"],
)
def test_published_checkpoint_matches_timm(name, photos):
    reference = timm.create_model(f"hf-hub:timm/{name}", pretrained=True, num_classes=0)
    assert_matches_timm(f"timm/{name}", reference, photos(64))


def test_folder_matches_timm(folder, photos):
    assert_matches_timm(folder, timm_network(folder), photos(32))


@pytest.mark.parametrize("oddity", [{"qk_norm": True}, {"global_pool": "avg"}])
def test_an_unusual_vit_matches_timm_at_another_size(oddity, photos, tmp_path):
    arguments = {"img_size": 32, "embed_dim": 12, "depth": 2} | oddity
    reference = timm_network(save_timm_backbone("vit_tiny_patch16_224", arguments, tmp_path))
    reference.set_input_size((48, 48))
    assert_matches_timm(tmp_path, reference, photos(48))


@pytest.mark.parametrize("name", ["sign-rkr", "rkr", "piggyback", "full"])
def test_an_adapter_reaches_only_layers_that_it_can_change(folder, name, photos):
    backbone, pixels = load_backbone(str(folder), 32, CPU), photos(32)
    adapter = ADAPTERS[name](backbone, generator=torch.Generator().manual_seed(0)).eval()
    features = adapter.attach(backbone)(pixels)
    if name != "sign-rkr":  # the others start as the identity, with BatchNorm's activation too
        torch.testing.assert_close(features, backbone(pixels), atol=1e-4, rtol=0)
    features.sin().sum().backward()
    assert all(parameter.grad is not None for parameter in adapter.parameters())
    reloaded = type(adapter).unpack(backbone, adapter.pack()).attach(backbone)
    torch.testing.assert_close(reloaded(pixels), features, atol=1e-4, rtol=0)


def test_a_small_published_network_learns_and_routes(tmp_path):
    model = Model(tmp_path, backbone="timm/mobilenetv3_large_100.ra_in1k", image_size=64)
    model.learn(*digits("012", 15), task="digits", adapter="sign-rkr", epochs=2)
    model.learn(*textures(count=15), task="textures", adapter="head")
    for images, labels in (digits("012", 10, skip=50), textures(count=10, skip=50)):
        assert Model(tmp_path).evaluate(images, labels).accuracy > 0.8
