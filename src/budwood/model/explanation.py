"""Why an image got its answer: a heat map, and the kept pictures that are nearest to it."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from budwood.backbones import batch_size_for
from budwood.backbones.pretrained import Pretrained
from budwood.data import Decoded
from budwood.errors import ModelError
from budwood.experts import similarity
from budwood.experts.attribution import evidence, spread
from budwood.experts.expert import Expert
from budwood.experts.pictures import kept_pictures
from budwood.experts.views import Features
from budwood.model.method import batch_of
from budwood.model.prediction import Predictor
from budwood.model.reading import in_batches
from budwood.results import Explanation, Neighbour, Unreadable

NEAREST = 3
# A wide defect may look strange only along its edge, so strangeness also glows into its region.
SHARP, GLOW, GLOW_POWER = 0.02, 0.2, 4
ANOMALY_COLOURS = (0.7, 1.1)  # from none to full
COLOURS = np.array([[60, 0, 160], [220, 30, 60], [255, 150, 0], [255, 255, 120]])
OPACITY = 0.6


def explain(
    predictor: Predictor, images: Iterable[Decoded]
) -> Iterator[tuple[Decoded, Explanation | Unreadable]]:
    """It refuses at once, if the model's backbone has no places to point at."""
    ensemble = predictor.opened.method.stored_ensemble("inspect").ensemble
    if not isinstance(ensemble.backbone, Pretrained):
        raise ModelError(f"Heat maps need a pretrained backbone, not {ensemble.backbone.name}.")
    return _explained(predictor, ensemble.experts, images)


def _explained(
    predictor: Predictor, experts: dict[str, Expert], images: Iterable[Decoded]
) -> Iterator[tuple[Decoded, Explanation | Unreadable]]:
    album = cache(Album)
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
                shown = (heat - low) / (heat.max().clamp(min=high) - low)
            else:
                place = answer.classes.index(prediction.label)
                heat = evidence(expert, pixels, answer.features, place)
                shown = heat / heat.abs().max().clamp(min=1e-12)
            explanation = Explanation(
                prediction,
                "label" if answer.patches is None else "anomaly",
                heat.numpy(),
                _overlaid(np.asarray(image.pixels), shown.clamp(0, 1).numpy()),
                album(expert).nearest(answer.features),
            )
            yield image, explanation


def strangeness(patches: Tensor, size: int) -> Tensor:
    glow = spread(patches**GLOW_POWER, size, GLOW) ** (1 / GLOW_POWER)
    return (spread(patches, size, SHARP) + glow) / 2


class Album:
    """An expert's kept pictures."""

    def __init__(self, expert: Expert) -> None:
        self.pictures = kept_pictures(expert)
        self.views = similarity.content_views(expert.network.views)
        self.digests: list[bytes] = []
        self.points: list[Tensor] = []
        if self.pictures:
            rows, _ = expert.statistics().rows.split(self.pictures.labels)
            self.digests, self.points = [*rows.digests], [similarity.points(rows, self.views)]
            folded = self.pictures.only(self.pictures.labels.keys() - set(rows.digests))
            for digests, pixels in folded.batches(batch_size_for(expert.backbone)):
                self.digests += digests
                self.points.append(similarity.points(expert.network.embed(pixels), self.views))

    def nearest(self, features: Features) -> list[Neighbour]:
        if not self.digests:
            return []
        point = similarity.points(features, self.views)[0]
        cosines = torch.cat([points @ point for points in self.points])
        best = cosines.topk(min(NEAREST, len(cosines)))
        digests = [self.digests[place] for place in best.indices.tolist()]
        pixels = {d: x.permute(1, 2, 0).numpy() for d, x in self.pictures.read(set(digests))}
        return [
            Neighbour(self.pictures.labels[digest], cosine, Image.fromarray(pixels[digest]))
            for digest, cosine in zip(digests, best.values.tolist(), strict=True)
        ]


def _overlaid(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    """Where there is no heat, the picture is left as it is."""
    steps = np.linspace(0, 1, len(COLOURS))
    colour = np.stack([np.interp(heat, steps, channel) for channel in COLOURS.T], axis=2)
    opacity = OPACITY * np.minimum(1, 2 * heat)[..., None]
    return Image.fromarray((pixels + opacity * (colour - pixels)).round().astype(np.uint8))
