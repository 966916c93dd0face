"""Labels images with the model beside this file, and prints a line of JSON for each.

pip install onnxruntime numpy pillow
python example.py IMAGE...

HEIC also needs pillow-heif. Images of more than 8 bits may need tifffile and imagecodecs.
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at the import.

import onnxruntime

from budwood.data import open_picture, to_pixels  # An export has their code here.


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    labels = json.loads((folder / "labels.json").read_text())
    size, version = labels["image_size"], labels["preprocessing"]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    for path in paths:
        notes: list[str] = []
        try:
            with Path(path).open("rb") as file:
                picture = open_picture(file, version, notes)
                batch = to_pixels(picture, size, version, labels["range"], notes)[None]
        except Exception as error:  # Decoders raise a dozen unrelated types for damaged files.
            print(json.dumps({"path": path, "error": str(error)}))
            continue
        outputs = session.run(names, {"pixels": batch})
        found = {name: output[0].tolist() for name, output in zip(names, outputs, strict=True)}
        task = labels["tasks"][found["task"]]
        answer = {
            "path": path,
            "label": task["classes"][found["label"]],
            "score": found["scores"][found["label"]],
            "task": task["name"],
            "unknown": found["unknown"],
            "unknown_level": found["unknown_level"],
            "notes": notes,
        }
        if "normal" in task:
            answer["anomaly"] = found["anomaly"]
        if "stale" in task:  # Only a calibrated task has it.
            answer |= {"accepted": found["accepted"], "stale": task["stale"]}
        print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
