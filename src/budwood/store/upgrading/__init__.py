"""Older models and task files, upgraded as they are read. Nothing on disk is rewritten.

Later formats only add to format 2, so only an expert of format 1 needs work, in a model of either.
Its JSON is upgraded here, before it is validated, and its tensors in `tensors`.
"""

from typing import Any


def upgrade_manifest(fields: dict[str, Any]) -> None:
    rewind = (fields.get("bookmark") or {}).get("rewind")
    for place in filter(None, (fields, rewind)) if fields["method"] == "experts" else ():
        for expert in place["contents"].get("experts", ()):
            upgrade_expert(expert)


def upgrade_expert(fields: dict[str, Any]) -> None:
    """Format 1 had one view, and held out a fifth of each class, or one of its first two images."""
    if "views" not in fields:
        fifths = (min(max(1, images // 5), images - 1) for images in fields["classes"].values())
        fields |= {"views": ["final"], "validated": sum(fifths), "format_one": True}
