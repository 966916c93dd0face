"""Images in: folders, zips, manifests, Parquet and objects in memory, all read one way."""

from budwood.data.columns import Columns
from budwood.data.decoding import Decoded, decode, native_size
from budwood.data.opening import open_labelled, open_unlabelled, other_split
from budwood.data.samples import Sample, Source
from budwood.data.stretch import stretch_length
from budwood.data.surveying import Skipped, Survey, survey
from budwood.data.watching import watch

__all__ = [
    "Columns",
    "Decoded",
    "Sample",
    "Skipped",
    "Source",
    "Survey",
    "decode",
    "native_size",
    "open_labelled",
    "open_unlabelled",
    "other_split",
    "stretch_length",
    "survey",
    "watch",
]
