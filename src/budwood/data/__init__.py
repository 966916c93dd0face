"""Images in: folders, archives, tables and objects in memory, all read one way."""

from budwood.data import limits
from budwood.data.boxes import Box, Boxes
from budwood.data.decoding import (
    Decoded,
    Preprocessing,
    chunk_length,
    decode,
    decode_one,
    digest_of,
    native_size,
)
from budwood.data.formats import DRAWING_SUFFIX, HEAT_MAP_SUFFIX
from budwood.data.frames import Frame, read_frame
from budwood.data.images import opened, pixels_code
from budwood.data.images.pixels import SIXTEEN_BITS, Range, open_picture, to_pixels, upright
from budwood.data.labels import class_name, stored_name
from budwood.data.locating import locate, stamp_of
from budwood.data.opening import (
    FROM_HEADER,
    label_paths,
    open_labelled,
    open_unlabelled,
    other_split,
)
from budwood.data.samples import Located, Positions, Sample, Source
from budwood.data.scenes import Scene, is_more_than_images, open_scenes
from budwood.data.splits import Purpose, is_training
from budwood.data.surveying import Skipped, Survey, class_notes, survey
from budwood.data.tables.columns import Columns
from budwood.data.watching import watch

__all__ = [
    "DRAWING_SUFFIX",
    "FROM_HEADER",
    "HEAT_MAP_SUFFIX",
    "SIXTEEN_BITS",
    "Box",
    "Boxes",
    "Columns",
    "Decoded",
    "Frame",
    "Located",
    "Positions",
    "Preprocessing",
    "Purpose",
    "Range",
    "Sample",
    "Scene",
    "Skipped",
    "Source",
    "Survey",
    "chunk_length",
    "class_name",
    "class_notes",
    "decode",
    "decode_one",
    "digest_of",
    "is_more_than_images",
    "is_training",
    "label_paths",
    "limits",
    "locate",
    "native_size",
    "open_labelled",
    "open_picture",
    "open_scenes",
    "open_unlabelled",
    "opened",
    "other_split",
    "pixels_code",
    "read_frame",
    "stamp_of",
    "stored_name",
    "survey",
    "to_pixels",
    "upright",
    "watch",
]
