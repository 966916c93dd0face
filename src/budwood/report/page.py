"""Renders a template. Every page extends `base.html`, and every value in it is escaped."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL.Image import Image

from budwood import atomic


def write_page(file: Path, template: str, values: Mapping[str, object]) -> None:
    environment = Environment(
        loader=PackageLoader("budwood.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent="{:.1%}".format, thousands="{:,}".format, data_url=data_url)
    page = environment.get_template(template).render(values)
    with atomic.output(file) as output:
        output.write(page)


def data_url(picture: Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
