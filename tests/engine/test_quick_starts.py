"""The predict command answers as torch does, from cached pieces and without it."""

import json
import os
import shutil
import subprocess
import sys

import format_one
import numpy as np
import onnx
import pytest
import torch
from pictures import digits, joined, parts, textures
from PIL import Image
from tiny_backbones import save_timm_backbone, save_tiny_companion

from budwood import Model, config
from budwood.cli import main
from budwood.engine import cache as caching
from budwood.engine import steps, tracing
from budwood.engine.linking import Bound
from budwood.engine.pieces import Pieces
from budwood.model.asking.compiling import CompiledPredictor, Compiler
from budwood.model.asking.prediction import PredictionOptions, Predictor
from budwood.model.repository import Repository
from budwood.progress import silent

WITHOUT_TORCH = """
import sys
from budwood.cli import main
try:
    main(sys.argv[1:])
finally:
    assert not {"torch", "timm"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Five tasks with a companion: two share a network, and two have adapters of one kind."""
    root = tmp_path_factory.mktemp("compiled")
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 96, "depth": 2, "num_heads": 2}
    backbone = save_timm_backbone("vit_base_patch16_224", shape, root / "backbone")
    companion = save_tiny_companion(root / "companion")
    lessons = {
        "low": (digits("012", 15), "head"),
        "high": (digits("789", 15), "head"),
        "textures": (textures(count=15), "sign-rkr"),
        "middle": (digits("345", 15), "sign-rkr"),
        "few": (digits("6", 2), "head"),
    }
    (root / "pictures").mkdir()
    probes = digits("0123456789", 2, 100)[0] + textures(count=2, skip=50)[0]
    for number, image in enumerate(probes + parts(2, 100)[0] + parts(2, 100, "spot")[0]):
        Image.fromarray(image).save(root / "pictures" / f"{number:02}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("budwood.experts.views.has_companion", lambda _: True)
        patch.setattr(config, "COMPANION", str(companion))
        model = Model(root / "model", backbone=backbone, image_size=32, device="cpu")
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
    """A copy of the model, whose pieces are all cached."""
    predict(root / "model")
    assert "could not be compiled" not in predict.errors
    return shutil.copytree(root / "model", tmp_path / "model")


@pytest.fixture
def untraced(monkeypatch):
    return lambda: monkeypatch.setattr(tracing, "trace", lambda *_: pytest.fail("traced again"))


def assert_as_torch(records, model, root, **options):
    expected = Model(model, device="cpu").predict(root / "pictures", **options)
    for found, wanted in zip(records, expected, strict=True):
        assert (found["task"], found["label"]) == (wanted.task, wanted.label)
        assert found["unknown_level"] == pytest.approx(wanted.unknown_level, abs=2e-3)
        assert found["anomaly"] == pytest.approx(wanted.anomaly, abs=1e-3)
        assert (found["accepted"], found["stale"]) == (wanted.accepted, wanted.stale)
        scores = [candidate.score for candidate in wanted.top]
        assert [each["score"] for each in found["top"]] == pytest.approx(scores, abs=2e-4)


def test_the_first_answers_after_a_lesson_need_no_torch(root, prepared):
    Model(prepared).learn(*digits("6", 15), task="low")
    command = "predict", prepared, root / "pictures", "--json", "--device", "cpu", "--threads", "2"
    lines = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *command]).splitlines()
    records = list(map(json.loads, lines))
    assert_as_torch(records, prepared, root)
    assert {"low", "high", "textures", "middle"} <= {record["task"] for record in records}


@pytest.mark.parametrize("fast", [[], ["--fast"]])
def test_no_batch_or_thread_changes_a_bit(prepared, predict, fast):
    assert predict(prepared, "--batch-size", 1, *fast) == predict(prepared, "--threads", 3, *fast)


def test_no_lesson_needs_a_trace_or_leaves_a_mark(root, prepared, predict, untraced, cache_folder):
    untraced()
    model, before = Model(prepared), predict(prepared)
    cached = {path: path.read_bytes() for path in cache_folder.iterdir()}
    model.learn(*digits("6", 15), task="low")
    model.learn(*digits("345", 15), task="middle", adapter="sign-rkr", epochs=1, seed=1, refit=True)
    model.learn(*textures(("brick", "grass"), 20, skip=60), task="new", adapter="head")
    model.forget("8")
    assert_as_torch(predict(prepared), prepared, root)
    assert_as_torch(predict(prepared, "--task", "middle"), prepared, root, task="middle")
    for _ in range(4):
        model.undo()
    assert predict(prepared) == before
    assert {path: path.read_bytes() for path in cache_folder.iterdir()} == cached


def test_what_an_old_cache_had_learned_is_removed(prepared, predict, cache_folder):
    old = [cache_folder / f"{'a' * 64}.{kind}" for kind in ("expert", "router", "onnx")]
    for path in [*old, theirs := cache_folder / "theirs.onnx"]:
        path.touch()
    predict(prepared)
    assert not any(path.exists() for path in old) and theirs.exists()


def test_good_parts_and_promises_reach_the_answers(root, prepared, predict, untraced):
    model = Model(prepared, device="cpu")
    model.learn(*joined(parts(20), parts(4, 20, "spot")), task="parts", normal="good")
    model.calibrate(*digits("012", 15, 30), precision=0.7, task="low")
    assert_as_torch(records := predict(prepared), prepared, root)
    assert {record["anomaly"] is None for record in records} == {True, False}
    assert "could not be compiled" not in predict.errors
    untraced()
    model.learn(*joined(parts(5, 40), parts(3, 50, "hole")), task="parts")
    assert_as_torch(predict(prepared), prepared, root)
    assert_as_torch(records := predict(prepared, "--task", "low"), prepared, root, task="low")
    assert any(record["accepted"] for record in records)


def test_fast_computes_in_integers_and_stays_close(root):
    model = Model(root / "model", device="cpu")
    exact, fast = (
        model.predict(root / "pictures", task="low", fast=fast, top=1) for fast in (False, True)
    )
    gaps = np.array([a.score - b.score for a, b in zip(exact, fast, strict=True)])
    assert 1e-6 < np.abs(gaps).mean() < 0.03
    assert model.predict(exact[3].path, task="low", fast=True, top=1) == fast[3:4]
    assert isinstance(quickest(root / "model", fast=True), CompiledPredictor)


def test_fast_merges_an_adapter_into_the_weights_only_if_no_other_reads_them(root, tmp_path):
    def shapes(task):
        Model(root / "model", device="cpu").export(tmp_path, task=task, int8=True)
        return [list(each.dims) for each in onnx.load(tmp_path / "model.onnx").graph.initializer]

    alone, together, widening, factor = shapes("middle"), shapes(None), [96, 384], [3, 384]
    assert alone.count(widening) == together.count(widening) == 2  # one for each block
    assert factor not in alone and [2, *factor] in together


def quickest(folder, compiler=None, device="cpu", **options):
    repository = Repository(folder, None, None, None, "cpu", silent)
    predictor = Predictor(repository.read(), torch.device(device), PredictionOptions(**options))
    return (compiler or Compiler(repository)).quickest(predictor)


def test_fast_goes_by_where_the_backbone_is(root):
    """On Apple silicon the device is MPS, while a convolutional backbone stays on the CPU."""
    assert isinstance(quickest(root / "model", device="mps", fast=True), CompiledPredictor)


def test_a_server_traces_in_another_process(root, tmp_path, monkeypatch, untraced):
    untraced()
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("budwood.experts.views.has_companion", lambda _: False)
    model = Model(folder := tmp_path / "model", backbone=root / "backbone", image_size=32)
    model.learn(*digits("012", 15), adapter="head")
    compiler = Compiler(Repository(folder, None, None, None, "cpu", silent), serving=True)
    assert isinstance(quickest(folder, compiler), Predictor)
    assert compiler._tracer.wait() == 0
    assert isinstance(quickest(folder, compiler), CompiledPredictor)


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


def test_a_damaged_cached_file_is_made_again(root, prepared, predict, cache_folder):
    for path in cache_folder.iterdir():
        os.utime(path, (0, 0))
    before = predict(prepared)
    largest = max((p for p in cache_folder.iterdir() if p.stat().st_mtime), key=os.path.getsize)
    whole = largest.read_bytes()
    middle = len(whole) // 2
    largest.write_bytes(damaged := whole[:middle] + bytes(4096) + whole[middle + 4096 :])
    assert predict(prepared) == before and largest.read_bytes() != damaged
    assert "could not be compiled" not in predict.errors


def test_no_damage_to_a_cached_file_goes_unseen(tmp_path):
    cache, arrays = caching.Cache(tmp_path), {name: np.arange(1.0, 40) for name in "abc"}
    cache.save(arrays, "key")
    whole = (path := next(tmp_path.iterdir())).read_bytes()
    for at in range(0, len(whole), 3):
        path.write_bytes(whole[:at] + b"\xff\0\0" + whole[at + 3 :])
        if (found := cache.load("key")) is not None:
            np.testing.assert_equal(found, arrays)


def test_a_failed_trace_is_not_tried_again(root, predict, tmp_path, monkeypatch, untraced):
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path))
    monkeypatch.setattr(steps, "front", lambda _, given, __, views: given["image"].numpy())
    for _ in range(2):
        assert_as_torch(predict(root / "model"), root / "model", root)
        assert "'front' cannot be traced" in predict.errors
        untraced()


def test_with_no_room_for_a_cache_torch_answers(root, predict, tmp_path, monkeypatch, untraced):
    untraced()
    (tmp_path / "file").touch()
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "file" / "cache"))
    assert_as_torch(predict(root / "model"), root / "model", root)
    assert "could not be compiled" in predict.errors


def test_an_expert_of_format_one_compiles(root, predict, tmp_path):
    backbone = format_one.write_backbone(tmp_path / "backbone")
    format_one.write_experts(model := tmp_path / "frozen", backbone)
    assert_as_torch(predict(model, "--task", "mask-rkr"), model, root, task="mask-rkr")
    assert "could not be compiled" not in predict.errors


def test_a_trace_that_is_bound_to_its_sizes_serves_no_others(monkeypatch):
    def bound(backbone, given, learned):
        return {"y": learned["w"].sum() * (2 if learned["w"].shape[0] > 5 else 3)}

    monkeypatch.setattr(steps, "bound", bound, raising=False)
    pieces = Pieces(None, torch.nn.Identity, None)
    for size, expected in ((7, 14), (4, 12), (9, 18)):
        learned = {"w": np.ones(size, np.float32)}
        piece = pieces.get("bound", {}, learned)
        assert Bound.of(piece, learned).arrays[piece.outputs["y"]] == expected


def test_trimming_drops_our_oldest_files_but_none_in_use(tmp_path, monkeypatch):
    (theirs := tmp_path / "theirs").touch()
    for age in range(4):
        (writer := caching.Cache(tmp_path)).save({}, age)
        os.utime(path := writer.used.pop(), (age, age))

    def left_within(files):
        monkeypatch.setattr(caching, "MOST_BYTES", files * size)
        cache.trim()
        return {path.stat().st_mtime for path in tmp_path.glob("*.npz")} - {in_use.stat().st_mtime}

    cache, size = caching.Cache(tmp_path), path.stat().st_size
    cache.load(0)
    (in_use,) = cache.used
    assert [left_within(files) for files in (4, 3, 0)] == [{1, 2, 3}, {2, 3}, set()]
    assert theirs.exists()
