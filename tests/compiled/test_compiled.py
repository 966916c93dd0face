"""The predict command answers as torch does, from cached parts and without it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import format_one
import numpy as np
import pytest
import torch
from pictures import digits, textures
from PIL import Image
from tiny_backbones import save_timm_backbone

from budwood import Model, config
from budwood.cli import main
from budwood.compiled import cache as caching
from budwood.compiled.recording import record
from budwood.export.tracing import Tracer

pytestmark = pytest.mark.usefixtures("quick_tracing")

WITHOUT_TORCH = """
import sys
from budwood.cli import main
try:
    main(sys.argv[1:])
finally:
    assert not {"torch", "timm", "onnx"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Five tasks with a companion: two share a network, and two have adapters of one kind."""
    root = tmp_path_factory.mktemp("compiled")
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 96, "depth": 2, "num_heads": 2}
    backbone = save_timm_backbone("vit_base_patch16_224", shape, root / "backbone")
    companion = save_timm_backbone("test_efficientnet", {}, root / "companion")
    lessons = {
        "low": (digits("012", 15), "head"),
        "high": (digits("789", 15), "head"),
        "textures": (textures(count=15), "sign-rkr"),
        "middle": (digits("345", 15), "sign-rkr"),
        "few": (digits("6", 2), "head"),
    }
    (root / "pictures").mkdir()
    for number, image in enumerate(digits("0123456789", 2, 100)[0] + textures(count=2, skip=50)[0]):
        Image.fromarray(image).save(root / "pictures" / f"{number:02}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUDWOOD_CACHE", str(root / "cache"))
        patch.setattr(config, "DEFAULT_BACKBONE", str(backbone))
        patch.setattr(config, "COMPANION", str(companion))
        model = Model(root / "model", image_size=32, device="cpu")
        for task, (lesson, adapter) in lessons.items():
            model.learn(*lesson, task=task, adapter=adapter, epochs=2)
        yield root


@pytest.fixture
def predict(root, capsys):
    def run(model, *options, code=0):
        arguments = [model, root / "pictures", "--json", "--device", "cpu", *options]
        with pytest.raises(SystemExit, match=f"^{code}$"):
            main(["predict", *map(str, arguments)])
        out, run.errors = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture
def prepared(root, predict, tmp_path):
    """A copy of the model, whose parts are all cached."""
    predict(root / "model")
    assert "could not be compiled" not in predict.errors
    return shutil.copytree(root / "model", tmp_path / "model")


def assert_as_torch(records, model, root, **options):
    expected = Model(model, device="cpu").predict(root / "pictures", **options)
    for found, wanted in zip(records, expected, strict=True):
        assert (found["task"], found["label"]) == (wanted.task, wanted.label)
        assert found["unknown_level"] == pytest.approx(wanted.unknown_level, abs=2e-3)
        scores = [candidate.score for candidate in wanted.top]
        assert [each["score"] for each in found["top"]] == pytest.approx(scores, abs=2e-4)


def test_a_prepared_model_answers_without_torch_as_it_does_with_it(root, prepared):
    command = "predict", prepared, root / "pictures", "--json", "--device", "cpu", "--threads", "2"
    lines = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *command]).splitlines()
    records = list(map(json.loads, lines))
    assert_as_torch(records, prepared, root)
    assert {"low", "high", "textures", "middle"} <= {record["task"] for record in records}


def test_no_batch_or_thread_changes_a_bit(prepared, predict):
    assert predict(prepared, "--batch-size", 1) == predict(prepared, "--threads", 3)


def test_later_revisions_are_answered_with_no_more_tracing(root, prepared, predict, monkeypatch):
    monkeypatch.setattr(Tracer, "whole", lambda *_: pytest.fail("traced again"))
    model, before = Model(prepared), predict(prepared)
    model.learn(*digits("6", 15), task="low")
    model.learn(*digits("345", 15), task="middle", adapter="sign-rkr", epochs=1, seed=1, refit=True)
    model.rename("7", "seven")
    assert_as_torch(predict(prepared), prepared, root)
    assert_as_torch(predict(prepared, "--task", "middle"), prepared, root, task="middle")
    for _ in range(3):
        model.undo()
    assert predict(prepared) == before


def test_a_promise_and_a_normal_class_reach_the_answers(root, prepared, predict):
    model = Model(prepared, device="cpu")
    model.calibrate(*digits("012", 15, 30), precision=0.7, task="low")
    model.learn(*digits("0", 1, 60), task="low")
    for normal in (None, "7"):
        model.learn(*digits("7", 15), task="high", normal=normal)
        records, expected = predict(prepared), model.predict(root / "pictures")
        for field in ("accepted", "stale", "anomaly"):
            wanted = [getattr(each, field) for each in expected]
            assert [each[field] for each in records] == pytest.approx(wanted, abs=1e-3)
            assert any(wanted) == (field != "anomaly" or bool(normal))


def test_fast_computes_in_integers_and_stays_close(root):
    model = Model(root / "model", device="cpu")
    exact, fast = (
        model.predict(root / "pictures", task="low", fast=fast, top=1) for fast in (False, True)
    )
    gaps = np.array([a.score - b.score for a, b in zip(exact, fast, strict=True)])
    assert 1e-6 < np.abs(gaps).mean() < 0.03
    graphs = [path.read_bytes() for path in (root / "cache").glob("*.onnx")]
    assert any(b"DynamicQuantizeMatMul" in graph for graph in graphs)
    assert model.predict(exact[3].path, task="low", fast=True, top=1) == fast[3:4]


def test_the_cache_hides_no_damage_to_the_model(prepared, predict):
    experts = json.loads((prepared / "manifest.json").read_text())["contents"]["experts"]
    head = prepared / "tensors" / f"{experts[0]['inference']['heads']['sha256']}.safetensors"
    head.write_bytes(head.read_bytes()[::-1])
    predict(prepared, code=1)
    assert "The model is damaged" in predict.errors


def test_nor_a_backbone_that_has_changed(root, prepared, predict, tmp_path):
    moved = shutil.copytree(root / "backbone", tmp_path / "moved")
    assert predict(prepared, "--backbone", moved) == predict(prepared)
    settings = json.loads((moved / "config.json").read_text())
    settings["model_args"]["num_heads"] = 4
    (moved / "config.json").write_text(json.dumps(settings))
    predict(prepared, "--backbone", moved, code=1)
    assert "another configuration" in predict.errors


def test_damaged_cached_files_are_made_again(root, prepared, predict):
    before = predict(prepared)
    for path in [*(root / "cache").glob("*.expert"), *(root / "cache").glob("*.router")]:
        path.write_bytes(path.read_bytes()[:100])
    assert predict(prepared) == before
    assert "could not be compiled" not in predict.errors


def test_with_no_room_for_a_cache_torch_answers(root, predict, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "file" / "cache"))
    assert_as_torch(predict(root / "model"), root / "model", root)
    assert "could not be compiled" in predict.errors


def test_an_expert_of_format_one_compiles(root, predict, tmp_path):
    backbone = format_one.write_backbone(tmp_path / "backbone")
    format_one.write_experts(model := tmp_path / "frozen", backbone)
    assert_as_torch(predict(model, "--task", "mask-rkr"), model, root, task="mask-rkr")
    assert "could not be compiled" not in predict.errors


def test_a_recording_that_would_mislead_is_refused():
    def through_an_alias(inputs):
        doubled = 2 * inputs["x"]
        doubled[0].add_(1)
        return {"y": doubled}

    with pytest.raises(ValueError, match="not the same when replayed"):
        record(through_an_alias, {"x": torch.ones(2, 2)})
    with pytest.raises(KeyError, match="_local_scalar_dense"):
        record(lambda x: {"y": x["x"] * x["x"].sum().item()}, {"x": torch.ones(2, 2)})


def test_trimming_drops_the_oldest_of_our_files_only(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "MOST_BYTES", 25)
    cache = caching.Cache(tmp_path)
    paths = [Path(tmp_path, "theirs"), *(cache.path("onnx", number) for number in range(3))]
    for age, path in enumerate(paths):
        path.write_bytes(bytes(10))
        os.utime(path, (age, age))
    assert cache.holds(paths[1])
    cache.trim()
    assert [path.exists() for path in paths] == [True, True, False, True]
