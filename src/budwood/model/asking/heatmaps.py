"""`predict --heatmaps`: each explanation as one picture in a folder."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from budwood import atomic
from budwood.data import HEAT_MAP_SUFFIX, Decoded
from budwood.errors import BudwoodError
from budwood.results import Explanation, Prediction, Unreadable
from budwood.wording import cause, printable

SMALLEST_PANEL, MARGIN, CAPTION, FONT_SIZE = 224, 6, 22, 13


def write_heatmaps(
    explained: Iterable[tuple[Decoded, Explanation | Unreadable]], folder: Path
) -> Iterator[Prediction | Unreadable]:
    """Each prediction comes with the name of its picture, once that is saved."""
    for image, explanation in explained:
        if isinstance(explanation, Unreadable):
            yield explanation
            continue
        # The hash keeps two images of one name apart, and this file from replacing any photograph.
        stem = re.sub(r"[^\w-]+", "_", Path(image.name).stem)[-40:]
        file = folder / f"{stem}-{image.digest.hex()[:8]}{HEAT_MAP_SUFFIX}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with atomic.output(file, text=False) as output:
                _sheet(image, explanation).save(output, "PNG")
        except OSError as error:
            raise BudwoodError(f"Cannot write {file}: {cause(error)}.") from error
        yield replace(explanation.prediction, heatmap=str(file))


def _sheet(image: Decoded, explanation: Explanation) -> Image.Image:
    """Side by side: the image, its heat map, and the nearest kept pictures."""
    answer = explanation.prediction
    is_anomaly = explanation.shows == "anomaly"
    legend = f"What is strange: anomaly {answer.anomaly:.2f}" if is_anomaly else "What spoke for it"
    panels = [
        (answer.in_words(top=1), Image.fromarray(np.asarray(image.pixels))),
        (legend, explanation.picture),
        *((f"Taught as {each.label}", each.picture) for each in explanation.nearest),
    ]
    side = max(SMALLEST_PANEL, explanation.picture.width)
    size = len(panels) * (side + MARGIN) + MARGIN, side + CAPTION + MARGIN
    sheet, font = Image.new("RGB", size, "white"), ImageFont.load_default(FONT_SIZE)
    for number, (caption, picture) in enumerate(panels):
        panel = Image.new("RGB", (side, side + CAPTION), "white")  # which cuts a long caption off
        ImageDraw.Draw(panel).text((0, CAPTION / 2), printable(caption), "black", font, "lm")
        panel.paste(picture.resize((side, side), Image.Resampling.BICUBIC), (0, CAPTION))
        sheet.paste(panel, (MARGIN + number * (side + MARGIN), 0))
    return sheet
