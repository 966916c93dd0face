"""Labels images with the model beside this file, and prints a line of JSON for each.

pip install onnxruntime numpy pillow
python example.py IMAGE...
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image, ImageOps

with suppress(ImportError):  # For HEIC photos: pip install pillow-heif
    from pillow_heif import register_heif_opener

    register_heif_opener()


def to_pixels(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Upright RGB on white, squashed to size × size × 3. `image` is used up."""
    image.draft(None, (size, size))  # Large JPEGs decode several times faster at a reduced scale.
    # Parse the EXIF and drop its bytes: Pillow would rewrite them, and fails on malformed tags.
    image.getexif()
    image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        grey = np.asarray(image)
        hidden = grey == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(hidden, 255, grey >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    labels = json.loads((folder / "labels.json").read_text())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for path in paths:
        try:
            with Image.open(path) as image:
                if image.mode in ("I", "F"):
                    raise OSError("float or 32-bit pixels have no known range")
                batch = to_pixels(image, labels["image_size"])[None]
        except (OSError, Image.DecompressionBombError) as error:
            print(json.dumps({"path": path, "error": str(error)}))
            continue
        outputs = session.run(["task", "label", "scores", "unknown"], {"pixels": batch})
        task, label, scores, unknown = (output[0] for output in outputs)
        answer = {
            "path": path,
            "label": labels["tasks"][task]["classes"][label],
            "score": float(scores[label]),
            "task": labels["tasks"][task]["name"],
            "unknown": bool(unknown),
        }
        print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
