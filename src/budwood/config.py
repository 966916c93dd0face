"""Names and defaults that the command line needs before anything heavy is imported."""

from typing import Literal

AdapterName = Literal["head", "full", "rkr", "piggyback", "mask-rkr", "sign-rkr"]
MethodName = Literal["experts", "dssae", "dscnne"]

DEFAULT_BACKBONE = "facebook/dinov2-small"
COMPANION = "timm/mobilenetv3_large_100.ra_in1k"  # the small CNN that goes with it
DEFAULT_IMAGE_SIZE = 224
PATCHES = "patches"
LARGEST_IMAGE_SIZE = 1024
# Methods that start from raw pixels take the first images' own size, up to this.
LARGEST_NATIVE_SIZE = 32
DIGEST_BYTES = 16  # of the hash by which an image is known

FINDER_SIZE = 448  # pixels, of the squares that a new finder looks at
DEFAULT_FPS = 5  # the frames that are taken from each second of a video

DEFAULT_TOP = 5
# The share of taught images that may be marked unknown. A higher one catches more strangers.
DEFAULT_UNKNOWN_RATE = 0.05
FEWEST_FOR_UNKNOWN = 5  # held-out images, without which an expert marks nothing unknown
DEFAULT_CONFIDENCE = 0.95  # that a calibrated precision holds
DEFAULT_SUGGESTIONS = 20
