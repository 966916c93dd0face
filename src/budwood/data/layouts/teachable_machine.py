"""A Teachable Machine project holds cat-!-0.jpg where others hold cat/0.jpg."""

from dataclasses import replace

from budwood.data.layouts import class_folders
from budwood.data.layouts.claim import Claim, Search
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest


def recognise(search: Search) -> Claim | None:
    images = search.listing.images
    if not images or not all(len(path) == 1 and "-!-" in path[0] for path in images):
        return None

    def read(request: SplitRequest) -> Source:
        grouped = {(path[0].rpartition("-!-")[0], *path): file for path, file in images.items()}
        return class_folders.read(replace(search.listing, images=grouped), request, insist=True)

    return Claim("the names in a Teachable Machine project", read)
