"""What sets each adapter apart, against its formula."""

import pytest
import torch
import torch.nn.functional as F
from tiny_backbones import save_tiny_backbone
from torch import nn

from budwood.adapters import ADAPTERS
from budwood.adapters.low_rank import factor_shapes, low_rank
from budwood.adapters.mask_rkr import MaskRKR
from budwood.backbones import load_backbone
from budwood.errors import BudwoodError, ModelError

PATH = "later_blocks.0.mlp.fc1"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = save_tiny_backbone("vit", tmp_path_factory.mktemp("vit"))
    return load_backbone(str(folder), 32, torch.device("cpu"))


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def fresh(kind, backbone, rank=None, base=None):
    return kind(backbone, rank=rank, generator=torch.Generator(), base=base)


def scrambled(adapter):
    for parameter in adapter.parameters():
        parameter.detach().normal_(std=0.05)
    return adapter


def assert_layer_is(adapter, backbone, weight, scale=1.0):
    x = torch.randn(5, weight.shape[1])
    expected = F.linear(x, weight, backbone.get_submodule(PATH).bias) * scale
    torch.testing.assert_close(adapter.attach(backbone).get_submodule(PATH)(x), expected)


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize(
    "geometry",
    [
        {"kernel_size": 1, "stride": 2},
        {"kernel_size": 3, "padding": 2, "dilation": 2},
        {"kernel_size": (7, 3), "stride": (2, 1), "padding": (3, 1)},
        {"kernel_size": 3, "groups": 2},
    ],
)
def test_a_convolution_gets_the_product_of_its_factors(geometry, gradients):
    layer = nn.Conv2d(4, 6, **geometry)
    left, right = map(torch.randn, factor_shapes(layer, 2))
    x, scale = torch.randn(2, 4, 9, 9), torch.randn(6)
    with torch.set_grad_enabled(gradients):
        found = low_rank(layer, x, left, right, scale)
    height, width = layer.kernel_size
    product = torch.einsum("hik,kwo->oihw", left.view(height, -1, 2), right.view(2, width, 6))
    layer.weight.detach().add_(product)
    torch.testing.assert_close(found, layer(x) * scale[:, None, None], atol=1e-4, rtol=1e-4)


def test_rkr_adds_a_product_and_scales_the_output(backbone):
    adapter = scrambled(fresh(ADAPTERS["rkr"], backbone))
    left, right, scale = adapter.changes[PATH].stored()
    assert_layer_is(
        adapter, backbone, backbone.get_submodule(PATH).weight + (left @ right).T, scale
    )


def test_piggyback_masks_weights_and_its_scores_get_the_straight_through_gradient(backbone):
    adapter = scrambled(fresh(ADAPTERS["piggyback"], backbone))
    weight, scores = backbone.get_submodule(PATH).weight, adapter.changes[PATH].scores
    assert_layer_is(adapter, backbone, weight * (scores >= 0.005))
    x = torch.randn(1, weight.shape[1])
    adapter.attach(backbone).get_submodule(PATH)(x).sum().backward()
    torch.testing.assert_close(scores.grad, x * weight)


def test_sign_rkr_adds_a_product_of_signs(backbone):
    adapter = scrambled(fresh(ADAPTERS["sign-rkr"], backbone, rank=4))
    signs, weight = adapter.changes[PATH], backbone.get_submodule(PATH).weight
    term = signs.gain * weight.std() / 2 * signs.left.sign() @ signs.right.sign()
    assert_layer_is(adapter, backbone, weight + term.T)


def test_a_latent_of_zero_survives_packing(backbone):
    adapter = fresh(ADAPTERS["sign-rkr"], backbone)
    adapter.changes[PATH].left.detach()[:2] = torch.tensor([[0.0], [-0.0]])
    reloaded = type(adapter).unpack(backbone, adapter.pack())
    pixels = 255 * torch.rand(1, 3, 32, 32)
    assert torch.equal(reloaded.attach(backbone)(pixels), adapter.attach(backbone)(pixels))


def test_an_unpacked_sign_rkr_goes_on_learning(backbone):
    packed = fresh(ADAPTERS["sign-rkr"], backbone).pack()
    adapter = ADAPTERS["sign-rkr"].unpack(backbone, packed).train()
    view, optimiser = adapter.attach(backbone), torch.optim.Adam(adapter.parameter_groups())
    pixels, losses = 255 * torch.rand(4, 3, 32, 32), []
    for _ in range(10):
        optimiser.zero_grad()
        losses.append(F.cross_entropy(view(pixels), torch.arange(4)))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.9 * losses[0]
    assert not torch.equal(adapter.pack()["bits"], packed["bits"])


def test_mask_rkr_masks_the_factors_of_its_first_task(backbone):
    first = scrambled(fresh(MaskRKR, backbone, rank=4))
    assert first.pack()["bits"].eq(255).all()
    second = scrambled(fresh(MaskRKR, backbone, rank=2, base=first.new_base()))
    assert (second.rank, second.new_base(), set(second.pack())) == (4, None, {"bits", "rank"})
    pairs = zip(first.changes[PATH].stored(), second.changes[PATH].stored(), strict=True)
    left, right, scale = (factor * mask for factor, mask in pairs)
    assert_layer_is(second, backbone, backbone.get_submodule(PATH).weight + (left @ right).T, scale)


def test_an_ablation_keeps_unmasked_factors_as_floats(backbone):
    class FloatScale(MaskRKR):
        masks_f = False

    first = scrambled(fresh(FloatScale, backbone))
    base, pixels = first.new_base(), 255 * torch.rand(1, 3, 32, 32)
    for adapter in (first, scrambled(fresh(FloatScale, backbone, base=base))):
        assert len(adapter.pack()["floats"]) == sum(
            len(layer.weight) for layer in backbone.layers("all").values()
        )
        reloaded = FloatScale.unpack(backbone, adapter.pack(), base)
        assert torch.equal(reloaded.attach(backbone)(pixels), adapter.attach(backbone)(pixels))


def test_mask_rkr_refuses_a_missing_or_foreign_base(backbone):
    packed = fresh(MaskRKR, backbone).pack()
    for base in (None, {}, fresh(MaskRKR, backbone, rank=3).new_base()):
        with pytest.raises(ModelError, match="base"):
            MaskRKR.unpack(backbone, packed, base)


def test_a_rank_below_one_is_refused(backbone):
    with pytest.raises(BudwoodError, match="at least 1"):
        fresh(ADAPTERS["rkr"], backbone, rank=0)


def test_piggyback_scores_start_on_but_apart_unless_asked_to_start_as_published(backbone):
    class Published(ADAPTERS["piggyback"]):
        staggered = False

    spread = fresh(ADAPTERS["piggyback"], backbone).changes[PATH].scores
    assert 0.005 <= spread.min() < 0.006
    assert 0.024 < spread.max() <= 0.025
    assert fresh(Published, backbone).changes[PATH].scores.eq(0.01).all()
