"""Models on disk: immutable tensor files, and one JSON manifest for each revision."""

from budwood.store.description import describe
from budwood.store.folder import Folder
from budwood.store.manifest import (
    BackboneRecord,
    Bookmark,
    Contents,
    ExpertRecord,
    Manifest,
    Rewind,
)
from budwood.store.tensors import TensorFile

__all__ = [
    "BackboneRecord",
    "Bookmark",
    "Contents",
    "ExpertRecord",
    "Folder",
    "Manifest",
    "Rewind",
    "TensorFile",
    "describe",
]
