import pytest
import torch
from torch.distributions import Normal, kl_divergence

from budwood.baselines.parts.augmentation import Augmentation
from budwood.baselines.parts.backward import Backward
from budwood.baselines.parts.latent import Gaussian
from budwood.baselines.parts.memories import BalancedMemory


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_gaussian_divergence_agrees_with_torchs(generator):
    posterior, prior = (Gaussian(torch.randn(3, 8, generator=generator)) for _ in range(2))
    q, p = (Normal(each.mean, (each.log_variance / 2).exp()) for each in (posterior, prior))
    assert torch.allclose(posterior.divergence(prior), kl_divergence(q, p).sum(dim=1))
    assert torch.allclose(posterior.divergence(), kl_divergence(q, Normal(0, 1)).sum(dim=1))


def test_augmentation_mirrors_some_images_and_leaves_its_input_alone(digits, generator):
    images = digits("0123", 40)[0]
    original = images.clone()
    augmented = Augmentation(padding=0, flip=True, generator=generator)(images)
    mirrored = (augmented != images).flatten(1).any(dim=1)
    assert 10 < mirrored.sum() < 30
    assert torch.equal(augmented[mirrored], images[mirrored].flip(-1))
    assert torch.equal(images, original)


def test_balanced_memory_keeps_each_image_of_a_class_equally_often(generator):
    def kept():
        memory = BalancedMemory(4, generator)
        memory.add(torch.arange(7), torch.tensor([0, 0, 0, 0, 1, 0, 0]))
        return torch.stack(memory.images[0])

    shares = torch.cat([kept() for _ in range(2000)]).bincount() / 2000
    assert (shares[[0, 1, 2, 3, 5, 6]] - 2 / 6).abs().max() < 0.04


def test_an_outlying_log_variance_leaves_the_bound_and_its_gradient_finite():
    parameters = torch.tensor([[300.0, 240.0]], requires_grad=True)
    posterior = Gaussian(parameters)
    loss = posterior.divergence() + posterior.sample(torch.Generator()).square().sum()
    loss.backward()
    assert loss.isfinite().all()
    assert parameters.grad.isfinite().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_a_cuda_graph_gives_the_gradients_of_each_new_batch():
    layer = torch.nn.Linear(4, 2, device="cuda")
    backward = Backward(list(layer.parameters()))

    def loss(rows):
        return layer(rows).square().mean()

    for count in (5, 5, 3, 5):
        rows = torch.randn(count, 4)
        expected = torch.autograd.grad(loss(rows.cuda()), backward.weights)
        backward(loss, rows)
        torch.testing.assert_close([weight.grad for weight in backward.weights], expected)
        layer.zero_grad()
    assert len(backward.graphs) == 2
