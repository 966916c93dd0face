"""Labels images with the model beside this file, and prints a line of JSON for each.

pip install onnxruntime numpy pillow
python example.py IMAGE...

HEIC also needs pillow-heif. Images of more than 8 bits may need tifffile and imagecodecs.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at the import.

import onnxruntime

from budwood.data import open_picture, to_pixels, upright  # An export has their code here.
from budwood.subjects.geometry import LIKELY, search


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    labels = json.loads((folder / "labels.json").read_text())
    size, version, finder = labels["image_size"], labels["preprocessing"], labels.get("finder")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    looker = finder and onnxruntime.InferenceSession(folder / "finder.onnx")
    names = [output.name for output in session.get_outputs()]

    def answer(pixels: Any, presence: float = 1) -> dict[str, Any]:
        outputs = session.run(names, {"pixels": pixels[None]})
        found = {name: output[0].tolist() for name, output in zip(names, outputs, strict=True)}
        task = labels["tasks"][found["task"]]
        fields = {
            "label": task["classes"][found["label"]],
            "score": found["scores"][found["label"]] * presence,
            "task": task["name"],
            "unknown": found["unknown"],
            "unknown_level": found["unknown_level"],
        }
        if "normal" in task:
            fields["anomaly"] = found["anomaly"]
        if "stale" in task:  # Only a calibrated task has it.
            fields |= {"accepted": found["accepted"], "stale": task["stale"]}
        return fields

    def subjects(image: Any) -> list[dict[str, Any]]:
        boxes, presence = search(image, lambda x: looker.run(None, {"pixels": x}), **finder)
        return [
            {"box": box, "presence": sure, **answer(to_pixels(image.crop(box), size), sure)}
            for box, sure in zip(boxes.tolist(), presence.tolist(), strict=True)
            if sure >= LIKELY
        ]

    for path in paths:
        notes: list[str] = []
        try:
            with Path(path).open("rb") as file:
                picture = open_picture(file, version, notes)
                image = upright(picture, version, labels["range"], notes, None if finder else size)
        except Exception as error:  # Decoders raise a dozen unrelated types for damaged files.
            print(json.dumps({"path": path, "error": str(error)}))
            continue
        more = {"subjects": subjects(image)} if finder else {}
        print(json.dumps({"path": path, **answer(to_pixels(image, size)), "notes": notes, **more}))


if __name__ == "__main__":
    main(sys.argv[1:])
