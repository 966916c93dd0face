"""A picture with its boxes."""

import zlib
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont

from budwood.wording import printable

COLOURS = ("#ffd23f", "#3ee0c5", "#ff8fb1", "#8ecbff", "#b6f25c", "#ffab5e", "#d9b3ff", "#ffffff")

Mark = tuple[Sequence[float], str, str]  # edges, caption and colour


def colour_of(label: str, classes: Sequence[str]) -> str:
    number = classes.index(label) if label in classes else zlib.crc32(label.encode())
    return COLOURS[number % len(COLOURS)]


def draw(image: Image.Image, marks: Iterable[Mark], longest_side: int | None = None) -> Image.Image:
    """The first marks lie on top."""
    drawn = image.copy()
    drawn.thumbnail((longest_side or max(image.size),) * 2)
    scale, line = drawn.width / image.width, max(2, max(drawn.size) // 400)
    pen, font = ImageDraw.Draw(drawn), ImageFont.load_default(6 * line)
    scaled = [([x * scale for x in edges], text, colour) for edges, text, colour in marks][::-1]
    for edges, _, colour in scaled:
        pen.rectangle(edges, outline=colour, width=line)
    for edges, caption, colour in (mark for mark in scaled if mark[1]):
        text = printable(caption)[:60]
        width, height = pen.textlength(text, font) + 2 * line, 7 * line
        left, top = max(0, min(edges[0], drawn.width - width)), max(0, edges[1] - height)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left + line, top + height / 2), text, "black", font, "lm")
    return drawn
