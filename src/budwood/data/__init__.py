"""Images in: folders, archives, tables and objects in memory, all read one way."""

from budwood.data.columns import Columns
from budwood.data.decoding import Decoded, Preprocessing, chunk_length, decode, native_size
from budwood.data.opening import open_labelled, open_unlabelled, other_split
from budwood.data.pixels import Range
from budwood.data.samples import Sample, Source
from budwood.data.surveying import Skipped, Survey, survey
from budwood.data.watching import watch

__all__ = [
    "Columns",
    "Decoded",
    "Preprocessing",
    "Range",
    "Sample",
    "Skipped",
    "Source",
    "Survey",
    "chunk_length",
    "decode",
    "native_size",
    "open_labelled",
    "open_unlabelled",
    "other_split",
    "survey",
    "watch",
]
