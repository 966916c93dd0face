import pytest
import torch
import torch.nn.functional as F
from torch import nn

from budwood.adapters.low_rank import factor_shapes, low_rank


@pytest.mark.parametrize("rank", [2, 3])
def test_a_strided_shortcut_trains_without_the_convolution_that_corrupts_memory(rank, monkeypatch):
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 128, 1, stride=2, bias=False).requires_grad_(False)
    left, right = (torch.randn(shape, requires_grad=True) for shape in factor_shapes(layer, rank))
    x = torch.randn(8, 64, 7, 8).contiguous(memory_format=torch.channels_last)
    whole = F.conv2d(x, layer.weight + (left @ right).T[:, :, None, None], stride=2)
    conv2d = F.conv2d

    def checked(x, weight, bias, stride, *others):
        assert x.shape[1] >= 16 or stride == (1, 1)
        return conv2d(x, weight, bias, stride, *others)

    monkeypatch.setattr(F, "conv2d", checked)
    ours, theirs = (
        torch.autograd.grad(y.square().mean(), (left, right))
        for y in (low_rank(layer, x, left, right), whole)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
