"""Labels images with the model beside this file, and prints a line of JSON for each.

pip install onnxruntime numpy pillow
python example.py IMAGE...

HEIC also needs pillow-heif. Float, signed and 16-bit colour images need tifffile and imagecodecs.
"""

import json
import sys
from pathlib import Path

import onnxruntime

from budwood.data.pixels import open_picture, to_pixels  # An export has their code here.


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    labels = json.loads((folder / "labels.json").read_text())
    size, version = labels["image_size"], labels["preprocessing"]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for path in paths:
        notes: list[str] = []
        try:
            with Path(path).open("rb") as file:
                picture = open_picture(file, version, notes)
                batch = to_pixels(picture, size, version, labels["range"], notes)[None]
        except Exception as error:  # Decoders raise a dozen unrelated types for damaged files.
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
            "notes": notes,
        }
        print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
