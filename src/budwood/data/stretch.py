"""How many of a stream's images are held at once."""

MOST_BYTES = 64_000_000
FEWEST_IMAGES, MOST_IMAGES = 128, 4096


def stretch_length(image_size: int) -> int:
    return min(MOST_IMAGES, max(FEWEST_IMAGES, MOST_BYTES // (3 * image_size**2)))
