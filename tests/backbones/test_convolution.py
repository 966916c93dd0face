import itertools

import torch
from torch import nn

from budwood.backbones.convolution import Convolution


def test_outputs_and_gradients_are_those_of_the_whole_kernel():
    torch.manual_seed(0)
    for kernel, stride, padding, groups, height, width in itertools.product(
        (1, 3), (1, 2), (0, 1), (1, 2), (1, 2, 3), (1, 2, 3)
    ):
        if min(height, width) + 2 * padding < kernel:
            continue
        layer = nn.Conv2d(4, 6, kernel, stride, padding, groups=groups)
        x = torch.randn(2, 4, height, width, requires_grad=True)
        ours, theirs = Convolution(layer)(x), layer(x)
        torch.testing.assert_close(ours, theirs)
        inputs = x, layer.weight, layer.bias
        torch.testing.assert_close(
            torch.autograd.grad(ours.square().sum(), inputs),
            torch.autograd.grad(theirs.square().sum(), inputs),
        )
