"""Images as points, for the verbs that compare them with each other."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.experts import policy
from budwood.experts.memory.rows import Rows
from budwood.experts.views import CONTENT, VIEWS, Features

ROWS_AT_ONCE = 512


def content_views(views: Iterable[str]) -> list[str]:
    """Of these, the ones that show what an image is of."""
    return [view for view in CONTENT if view in set(views)]


def scene_views(views: Iterable[str]) -> list[str]:
    """Of these, the ones that show what lies where, which compression and noise move the least."""
    return sorted(view for view in views if VIEWS[view].shows_scene and not VIEWS[view].content)


def points(features: Features | Rows, views: Iterable[str]) -> Tensor:
    """Rows of unit length, in which each view counts the same."""
    if isinstance(features, Rows):
        features = {view: features.features[view].values() for view in views}
    return F.normalize(torch.cat([F.normalize(features[view]) for view in views], dim=1))


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a, b).square_()


def nearest_distances(queries: Tensor, among: Tensor) -> Tensor:
    """Squared, and infinite if there is nothing to be near."""
    if not len(among):
        return torch.full((len(queries),), torch.inf)
    parts = queries.split(ROWS_AT_ONCE)
    return torch.cat([squared_distances(few, among).amin(dim=1) for few in parts])


def usual_distance(images: Tensor) -> float:
    """Squared, to an image's tenth neighbour."""
    sample = images[:: max(1, len(images) // ROWS_AT_ONCE)]
    rank = min(policy.NEIGHBOURS, len(images) // 2) + 1  # the first is the image itself
    return float(squared_distances(sample, images).kthvalue(rank).values.median())


def duplicate_reach(images: Tensor) -> float:
    """It is relative, since one domain's different images are nearer than another's copies."""
    return policy.NEAR_DUPLICATE * usual_distance(images)


def twins(images: Tensor, firsts: int, reach: float) -> Iterator[tuple[int, int, float]]:
    """Each image with a near-duplicate before it among the `firsts`: both places, and how near."""
    for start in range(0, len(images), ROWS_AT_ONCE):
        few = images[start : start + ROWS_AT_ONCE]
        distances = squared_distances(few, images[: min(firsts, start + len(few))])
        distances += torch.full_like(distances, torch.inf).triu_(start)
        least, earlier = distances.min(dim=1)
        for row in (least < reach).nonzero()[:, 0].tolist():
            yield start + row, int(earlier[row]), float(least[row])
