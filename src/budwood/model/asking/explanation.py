"""Why an image got its answer: a heat map, and the kept pictures that are nearest to it."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.backbones.pretrained import Pretrained
from budwood.data import Decoded
from budwood.errors import ModelError
from budwood.experts.expert import Expert
from budwood.experts.insight import similarity
from budwood.experts.insight.attribution import evidence, spread
from budwood.experts.memory.pictures import kept_pictures
from budwood.experts.views import Features
from budwood.model.asking.prediction import Predictor
from budwood.model.methods.base import batch_of
from budwood.model.methods.experts import ensemble_of
from budwood.model.reading import in_batches
from budwood.results import Explanation, Neighbour, Unreadable

NEAREST = 3
# A wide defect may look strange only along its edge, so strangeness also glows into its region.
SHARP, GLOW, GLOW_POWER = 0.02, 0.2, 4
ANOMALY_COLOURS = (0.7, 1.1)  # from none to full
COLOURS = np.array([[60, 0, 160], [220, 30, 60], [255, 150, 0], [255, 255, 120]])
OPACITY = 0.6

_kept_points: WeakKeyDictionary[Expert, tuple[list[bytes], Tensor]] = WeakKeyDictionary()


def explain(
    predictor: Predictor, images: Iterable[Decoded]
) -> Iterator[tuple[Decoded, Explanation | Unreadable]]:
    """It refuses at once, if the model's backbone has no places to point at."""
    ensemble = ensemble_of(predictor.opened.method, "inspect")
    if not isinstance(ensemble.backbone, Pretrained):
        raise ModelError(f"Heat maps need a pretrained backbone, not {ensemble.backbone.name}.")
    return _explained(predictor, ensemble.experts, images)


def _explained(
    predictor: Predictor, experts: dict[str, Expert], images: Iterable[Decoded]
) -> Iterator[tuple[Decoded, Explanation | Unreadable]]:
    for batch in in_batches(images, predictor.batch_size):
        answers = predictor.answers(image for image in batch if not image.error)
        for image in batch:
            if image.error:
                yield image, Unreadable(image.name, image.error)
                continue
            _, prediction, answer = next(answers)
            expert, pixels = experts[answer.expert], batch_of([image])
            if answer.patches is not None:
                heat = strangeness(answer.patches, pixels.shape[-1])
                low, high = ANOMALY_COLOURS
                # A defect makes its whole part a little strange, which must not drown it.
                low = float(heat.median().clamp(low, 1))
                shown = (heat - low) / (heat.max().clamp(min=high) - low)
            else:
                place = answer.classes.index(prediction.label)
                heat = evidence(expert, pixels, answer.features, place)
                shown = heat / heat.max().clamp(min=1e-12)
            explanation = Explanation(
                prediction,
                "label" if answer.patches is None else "anomaly",
                heat.numpy(),
                _overlaid(np.asarray(image.pixels), shown.clamp(0, 1).numpy()),
                _nearest(expert, answer.features),
            )
            yield image, explanation


def strangeness(patches: Tensor, size: int) -> Tensor:
    glow = spread(patches**GLOW_POWER, size, GLOW) ** (1 / GLOW_POWER)
    return (spread(patches, size, SHARP) + glow) / 2


def _nearest(expert: Expert, features: Features) -> list[Neighbour]:
    if not (pictures := kept_pictures(expert)):
        return []
    views = similarity.content_views(expert.network.views)
    if expert not in _kept_points:
        rows, _ = expert.statistics().rows.split(pictures.labels)
        digests, points = [*rows.digests], [similarity.points(rows, views)]
        folded = pictures.only(pictures.labels.keys() - set(digests))
        for some, pixels in folded.batches(batch_size_for(expert.backbone)):
            digests += some
            points.append(similarity.points(expert.network.embed(pixels), views))
        _kept_points[expert] = digests, torch.cat(points)
    digests, kept = _kept_points[expert]
    best = (kept @ similarity.points(features, views)[0]).topk(min(NEAREST, len(kept)))
    digests = [digests[place] for place in best.indices.tolist()]
    arrays = {d: x.permute(1, 2, 0).numpy() for d, x in pictures.read(set(digests))}
    return [
        Neighbour(pictures.labels[digest], cosine, Image.fromarray(arrays[digest]))
        for digest, cosine in zip(digests, best.values.tolist(), strict=True)
    ]


def _overlaid(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    """On a grey copy, since a picture's own colours would read as heat."""
    grey = pixels.mean(axis=2, keepdims=True)
    steps = np.linspace(0, 1, len(COLOURS))
    colour = np.stack([np.interp(heat, steps, channel) for channel in COLOURS.T], axis=2)
    opacity = OPACITY * np.minimum(1, 2 * heat)[..., None]
    return Image.fromarray((grey + opacity * (colour - grey)).round().astype(np.uint8))
