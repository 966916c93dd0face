import pytest
import torch
import torch.nn.functional as F

from budwood.backbones import linear as module
from budwood.backbones.linear import linear


@pytest.mark.parametrize("shape", [(1, 96), (3, 5, 96), (2, 200, 96)])
@pytest.mark.parametrize("has_bias", [True, False])
def test_every_route_agrees_with_torch(shape, has_bias):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(size, generator=generator, requires_grad=True)
        for size in (shape, (40, 96), (40,))
    )
    arguments = (x, weight, bias if has_bias else None)
    expected, found = F.linear(*arguments), linear(*arguments)
    close = {"atol": 1e-3, "rtol": 1e-4}
    torch.testing.assert_close(found, expected, **close)
    with torch.no_grad():
        torch.testing.assert_close(linear(*arguments), expected, **close)
        torch.testing.assert_close(
            linear(x[:1, ...].mT.contiguous().mT, *arguments[1:]), expected[:1], **close
        )
    gradients = [torch.autograd.grad(y.sin().sum(), (x, weight)) for y in (found, expected)]
    torch.testing.assert_close(*gradients, **close)


@pytest.mark.parametrize("shape", [(0, 7), (1, 7), (20, 7), (3, 4, 7), (5, 1)])
@pytest.mark.parametrize("outputs", [1, 6])
def test_odd_shapes_agree_with_torch(shape, outputs):
    generator = torch.Generator().manual_seed(0)
    shapes = shape, (outputs, shape[-1]), (outputs,)
    given = [torch.randn(each, generator=generator, requires_grad=True) for each in shapes]
    results = [layer(*given) for layer in (linear, F.linear)]
    torch.testing.assert_close(*results)
    for loss in (torch.sum, lambda result: result.sin().sum()):
        slopes = [torch.autograd.grad(loss(each), given, retain_graph=True) for each in results]
        torch.testing.assert_close(*slopes)


@pytest.mark.parametrize(
    "changed",
    [None, lambda x, weight: x @ weight.T, lambda x, weight, *_: x @ weight.T],
    ids=["gone", "other arguments", "another meaning"],
)
def test_a_changed_private_operator_gives_way_to_the_public_one(changed, monkeypatch, request):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed)
    module._has_product.cache_clear()
    request.addfinalizer(module._has_product.cache_clear)
    arguments = torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)
    assert linear(*arguments).tolist() == [[4] * 4] * 2
