"""Renders a template. Every page extends `base.html`, and every value in it is escaped."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL.Image import Image

from budwood import atomic
from budwood.wording import counted

THUMBNAIL_PIXELS = 192


def write_page(file: Path, template: str, values: Mapping[str, object]) -> None:
    environment = Environment(
        loader=PackageLoader("budwood.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent="{:.1%}".format, thousands="{:,}".format, counted=counted)
    environment.filters.update(data_url=data_url)
    page = environment.get_template(template).render(values)
    with atomic.output(file) as output:
        output.write(page)


def data_url(picture: Image, kind: str = "png") -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def thumbnail_url(picture: Image) -> str:
    """A few kilobytes, since a page may hold a thousand."""
    small = picture.copy()
    small.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    return data_url(small, "webp")
