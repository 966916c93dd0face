"""The default model at its default size, with no option given, as a first user runs it."""

import subprocess
import sys

import pytest
import skimage.data
from PIL import Image

from budwood import Model

PHOTOGRAPHS = {"cat": skimage.data.chelsea, "coffee": skimage.data.coffee}


def test_photographs_are_learned_and_then_labelled_without_torch(budwood, tmp_path, monkeypatch):
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    model, lesson, photos = (tmp_path / name for name in ("model", "lesson", "photos"))
    for name, photograph in PHOTOGRAPHS.items():
        for step in range(5):
            (folder := (lesson if step != 2 else photos) / name).mkdir(parents=True, exist_ok=True)
            left = 30 * step
            Image.fromarray(photograph()[:, left : left + 300]).save(folder / f"{step}.jpg")

    budwood("learn", model, lesson)
    records = budwood("predict", model, photos, "--json").records

    info, in_torch = Model(model).info(), Model(model).predict(photos)
    assert (info.image_size, "cnn" in info.experts[0].views) == (224, True)
    assert [each["label"] for each in records] == list(PHOTOGRAPHS)
    for field in ("score", "unknown_level"):
        expected = [getattr(each, field) for each in in_torch]
        assert [each[field] for each in records] == pytest.approx(expected, abs=2e-3)

    command = [sys.executable, "-X", "importtime", "-m", "budwood", "predict", model, photos]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "cat (" in again.stdout
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert ("onnxruntime" in imported, "torch" in imported) == (True, False)
