import pytest
import torch
from pictures import digits
from sklearn.linear_model import Ridge

from budwood.experts.head import PRIOR, RidgeHead
from budwood.experts.router import Density, route
from budwood.experts.sums import Sums


def rows(classes, count, skip=0):
    images, labels = digits(classes, count, skip)
    return torch.stack([torch.tensor(image).flatten() / 255 for image in images]), labels


def assert_same(a, b):
    b = b.over(a.classes)
    assert a.rows == b.rows
    for mine, theirs in ((a.counts, b.counts), (a.totals, b.totals), (a.scatter, b.scatter)):
        torch.testing.assert_close(mine, theirs, atol=1e-3, rtol=1e-4)


def test_sums_add_and_subtract():
    x, labels = rows("012", 20)
    whole, first, rest = (
        Sums.of(x, labels),
        Sums.of(x[:30], labels[:30]),
        Sums.of(x[30:], labels[30:]),
    )
    assert_same(whole, first + rest)
    assert_same(whole - first, rest)


def test_with_equal_classes_the_head_is_plain_ridge_regression():
    x, labels = rows("012", 20)
    one_hot = torch.eye(3).repeat_interleave(20, dim=0)
    alpha = PRIOR * float(x.var(dim=0, correction=0).sum())
    expected = Ridge(alpha=alpha).fit(x.numpy(), one_hot.numpy()).predict(x.numpy())
    assert RidgeHead.solve(Sums.of(x, labels)).outputs(x).numpy() == pytest.approx(
        expected, abs=2e-3
    )


def test_calibration_makes_scores_mean_what_they_say():
    head = RidgeHead.solve(Sums.of(*rows("0123456789", 5)))
    x, labels = rows("0123456789", 60, skip=5)
    targets, outputs = torch.tensor([int(label) for label in labels]), head.outputs(x)
    scores, best = (
        head.calibrated(outputs[::2], targets[::2]).probabilities(outputs[1::2]).max(dim=1)
    )
    assert abs(scores.mean() - (best == targets[1::2]).float().mean()) < 0.05


@pytest.mark.parametrize("few", [1, 8, 60])
def test_a_small_density_keeps_its_images_beside_a_broad_one(few):
    def density(classes, count):
        x, _ = rows(classes, count)
        sums = Sums.of(x, [""] * len(x))
        return Density.fit(x.mean(0), sums.scatter, len(x))

    densities = [density("123456789", 100), density("0", few)]
    assert route(densities, rows("0", few)[0]).all()
    assert route(densities, rows("1247", 20, skip=100)[0]).float().mean() < 0.05
