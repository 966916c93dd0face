import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
import tifffile
from pictures import digits, joined, parts, textures
from PIL import Image
from tiny_backbones import (
    FAMILIES,
    GENERIC,
    save_timm_backbone,
    save_tiny_backbone,
    save_tiny_companion,
)

from budwood import BudwoodError, Model, ModelError
from budwood.adapters import ADAPTERS
from budwood.cli import main
from budwood.data import to_pixels
from budwood.engine.graph import Graph, onnxruntime  # which it imports with its telemetry off
from budwood.engine.protos import declared

LESSONS = [digits("012", 15), textures(("brick", "grass"), 15), digits("3456", 15)]
LESSONS += [digits(pair, 15, skip=50) for pair in ("78", "09", "14", "27")]
NOISE = list(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8))
PROBES = digits("0123456789", 2, skip=100)[0] + textures(count=3, skip=100)[0] + NOISE
PROBES += [images[0] for images, _ in LESSONS]
# Tracing is slow, so each adapter and family comes once, unless every pair is asked for.
CASES = [("swin", ["mask-rkr"]), ("resnet", ["full", "rkr"])]
CASES += [("efficientnet", ["sign-rkr"]), ("dinov3", ["sign-rkr"])]
if "BUDWOOD_EXPORT_ALL" in os.environ:
    CASES = [(family, [*ADAPTERS, "mask-rkr"]) for family in FAMILIES + GENERIC]

WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "budwood", "onnx", "timm", "pillow_heif"]))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def taught(folder, family, adapters):
    backbone = family if family == "patches" else save_tiny_backbone(family, folder / family)
    model = Model(folder / "model", backbone=backbone, image_size=12 if family == "patches" else 30)
    for number, adapter in enumerate(adapters):
        model.learn(*LESSONS[number], task=f"task-{number}", adapter=adapter, epochs=3)
    return model


def batch_for(folder, probes=PROBES):
    size = json.loads((folder / "labels.json").read_text())["image_size"]
    return np.stack([to_pixels(Image.fromarray(image), size) for image in probes])


def run(folder, probes=PROBES, **options):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    for name, value in options.items():
        setattr(settings, name, value)
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    return session, session.run(None, {"pixels": batch_for(folder, probes)})


def check_in_openvino(folder, probes=PROBES, tolerance=1e-3):
    sys.modules["openvino_telemetry"] = None  # or else the import would report itself
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    found, (session, expected) = compiled(batch_for(folder, probes)), run(folder, probes)
    for output, wanted in zip(session.get_outputs(), expected, strict=True):
        assert found[output.name].shape == wanted.shape
        gaps = np.abs(np.nan_to_num(found[output.name] * 1.0) - np.nan_to_num(wanted * 1.0))
        assert gaps.mean() < tolerance, output.name


def check_agreement(model, folder, task=None):
    tasks = json.loads((folder / "labels.json").read_text())["tasks"]
    predictions = model.predict(PROBES, top=99, task=task)
    _, outputs = run(folder)
    for expected, place, label, scores, unknown, _ in zip(predictions, *outputs, strict=True):
        classes = tasks[place]["classes"]
        assert (tasks[place]["name"], classes[label]) == (expected.task, expected.label)
        assert unknown == expected.unknown
        by_name = {candidate.label: candidate.score for candidate in expected.top}
        padded = [by_name[name] for name in classes] + [0] * (len(scores) - len(classes))
        np.testing.assert_allclose(scores, padded, atol=2e-4)
    check_in_openvino(folder)
    return predictions


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model = taught(folder, "vit", ["sign-rkr", "head", "sign-rkr"])
    model.export(folder / "out")
    return model, folder / "out"


def test_the_graph_routes_and_doubts_as_predict_does(exported):
    predictions = check_agreement(*exported)
    assert {p.task for p in predictions} == {"task-0", "task-1", "task-2"}
    assert {p.unknown for p in predictions} == {True, False}
    onnx.checker.check_model(exported[1] / "model.onnx", full_check=True)


@pytest.mark.parametrize(("family", "adapters"), [*CASES, ("patches", ["head"])])
def test_every_adapter_and_backbone_exports(tmp_path, family, adapters):
    model = taught(tmp_path, family, adapters)
    model.export(tmp_path / "out")
    assert len({p.task for p in check_agreement(model, tmp_path / "out")}) == len(adapters)


def test_the_example_alone_gives_predicts_answers(exported, tmp_path):
    model, folder = exported
    turned = Image.Exif()
    turned[0x0112] = 6
    for number, probe in enumerate(PROBES):
        image = Image.fromarray(probe).resize((150, 70))
        image.save(tmp_path / f"{number}.jpg", exif=turned if number % 2 else b"")
        image.putalpha(Image.linear_gradient("L").resize(image.size))
        image.save(tmp_path / f"{number}.png")
    Image.fromarray(PROBES[0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    twelve_bits = PROBES[0].astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "inverted.tif", 4095 - twelve_bits, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "float.tif", NOISE[0] / 255, photometric="rgb")
    (tmp_path / "unended.jpg").write_bytes((tmp_path / "0.jpg").read_bytes()[:-2])
    paths = sorted(map(str, tmp_path.iterdir()))

    command = [sys.executable, "-I", "-c", WITHOUT_TORCH, folder / "example.py", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for line, expected in zip(done.stdout.splitlines(), model.predict(paths), strict=True):
        absent = "top", "heatmap", "anomaly", "accepted", "stale"  # the last three for this model
        fields = {name: value for name, value in vars(expected).items() if name not in absent}
        record = json.loads(line)
        assert record.pop("notes") == fields.pop("notes")
        assert record == pytest.approx(fields, abs=2e-4)


def test_the_example_reads_heic_and_goes_on_past_bad_files(exported, tmp_path):
    model, folder = exported
    (tmp_path / "text.png").write_text("Not found")
    Image.fromarray(PROBES[0]).resize((64, 64)).convert("RGB").save(tmp_path / "photo.heic")
    paths = [tmp_path / name for name in ("text.png", "absent.png", "photo.heic")]
    lines = subprocess.check_output([sys.executable, folder / "example.py", *paths]).splitlines()
    *bad, good = map(json.loads, lines)
    assert [list(record) for record in bad] == [["path", "error"]] * 2
    assert good["score"] == pytest.approx(model.predict(paths[-1])[0].score, abs=2e-4)


def test_the_backbone_is_stored_once(exported):
    graph = onnx.load(exported[1] / "model.onnx").graph
    # Each of the tiny backbone's four blocks has one matrix of this shape.
    assert sum(list(tensor.dims)[-2:] == [128, 32] for tensor in graph.initializer) == 4


def test_it_names_no_path_of_this_machine(exported):
    graph = onnx.load(exported[1] / "model.onnx").graph
    assert not any(b".py" in node.SerializeToString() for node in graph.node)  # as stack traces do
    labels = json.loads((exported[1] / "labels.json").read_text())
    assert (labels["backbone"], labels["revision"], "companion" in labels) == ("vit", 3, False)


def test_only_the_chosen_expert_runs(exported, tmp_path):
    prefix = str(tmp_path / "profile")
    session, _ = run(exported[1], enable_profiling=True, profile_file_prefix=prefix)
    events = json.loads((tmp_path / session.end_profiling()).read_text())
    ran = Counter(event["args"]["op_name"] for event in events if event["cat"] == "Node")
    assert ran["Softmax"] == len(PROBES) * (4 + 3)  # one for each block, and three for one head


def test_a_convolution_in_a_loop_is_as_well_optimised_as_one_outside(tmp_path):
    graph, kernels = Graph(), np.ones((16, 1, 3, 3), np.float32)
    outer = graph.add("Conv", "x", kernels, group=16)
    inner = graph.repeat("n", lambda _: {"y": graph.add("Conv", "x", 2 * kernels, group=16)})["y"]
    inputs = declared("x", np.float32, [1, 16, 4, 4]), declared("n", np.int64, [])
    outputs = {value: onnx.ValueInfoProto(name=f"{value} out") for value in (outer, inner)}
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(graph.model(inputs, outputs).SerializeToString(), settings)
    nodes = onnx.load(tmp_path / "optimised.onnx").graph.node
    (body,) = (node.attribute[0].g.node for node in nodes if node.op_type == "Loop")
    outside, inside = ([n.domain for n in each if n.op_type == "Conv"] for each in (nodes, body))
    assert len(inside) == 1 and inside == outside


def test_one_task_replaces_an_earlier_export(exported, tmp_path, monkeypatch, capsys):
    model, out = taught(tmp_path, "dinov2", ["head", "piggyback"]), tmp_path / "out"
    shutil.copytree(exported[1], out)
    (out / ".unfinished-when-killed").mkdir()
    monkeypatch.setattr("budwood.engine.export.MOST_BYTES_INSIDE", 0)  # as for a huge backbone
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path / "model"), str(out), "--task", "task-1", "--json"])
    check_agreement(model, out, task="task-1")
    files = json.loads(capsys.readouterr().out)["files"]
    assert files == {path.name: path.stat().st_size for path in out.iterdir()}
    assert files["model.onnx.data"] > 100_000
    assert (out / "model.onnx.data").stat().st_mode == (out / "labels.json").stat().st_mode


def test_it_says_when_unknown_is_off_and_names_the_companion(tmp_path, monkeypatch, caplog):
    companion = str(save_tiny_companion(tmp_path / "companion"))
    monkeypatch.setattr("budwood.config.COMPANION", companion)
    monkeypatch.setattr("budwood.experts.views.has_companion", lambda _: True)
    model = Model(tmp_path / "model", backbone=save_tiny_backbone("vit", tmp_path), image_size=30)
    model.learn(PROBES[:2], ["a", "b"])
    with caplog.at_level("INFO", "budwood"):
        model.export(tmp_path / "out")
    assert "`unknown` is off" in caplog.text and "non-commercial" in caplog.text
    named = json.loads((tmp_path / "out/labels.json").read_text())["companion"]
    assert "mobilenetv3" in named["name"] and "ImageNet" in named["licence"]
    check_agreement(model, tmp_path / "out")


def test_refusals_write_nothing(exported, tmp_path):
    model, _ = exported
    (theirs := tmp_path / "example.py").write_text("mine")
    with pytest.raises(BudwoodError, match="will not be replaced"):
        model.export(tmp_path)
    with pytest.raises(BudwoodError, match="Cannot write"):
        model.export(theirs)
    with pytest.raises(ModelError, match="no task 'absent'"):
        model.export(tmp_path / "out", task="absent")
    assert list(tmp_path.iterdir()) == [theirs] and theirs.read_text() == "mine"


def test_int8_is_far_smaller_and_answers_much_alike(tmp_path):
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 192, "depth": 2, "num_heads": 2}
    backbone = save_timm_backbone("vit_base_patch16_224", shape, tmp_path / "backbone")
    model = Model(tmp_path / "model", backbone=backbone, image_size=32)
    model.learn(*LESSONS[0], adapter="sign-rkr", epochs=2)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["export", str(tmp_path / "model"), str(tmp_path / "out"), "--int8"])
    graph = tmp_path / "out" / "model.onnx"
    assert graph.stat().st_size < (backbone / "model.safetensors").stat().st_size / 3
    onnx.checker.check_model(graph, full_check=True)
    _, (_, _, scores, *_) = run(tmp_path / "out")
    expected = [{c.label: c.score for c in each.top} for each in model.predict(PROBES)]
    gaps = scores - [[each[name] for name in "012"] for each in expected]
    assert 1e-5 < np.abs(gaps).mean() < 0.02
    assert np.array_equal(run(tmp_path / "out", PROBES[3:4])[1][2], scores[3:4])  # in any batch
    check_in_openvino(tmp_path / "out", tolerance=0.02)


def test_an_export_gives_the_anomaly_and_accepts_only_what_was_measured(tmp_path):
    model, out = taught(tmp_path, "vit", ["head"]), tmp_path / "export"
    model.learn(*joined(parts(20), parts(4, 20, "spot")), task="parts", normal="good")
    probes = PROBES + parts(10, 100)[0] + parts(2, 100, "spot")[0] + parts(2, 100, "hole")[0]
    probes += digits("3456789", 8)[0]  # never taught, so some are turned down
    files = [tmp_path / f"{number}.png" for number in range(len(probes))]
    for file, image in zip(files, probes, strict=True):
        Image.fromarray(image).save(file)

    def verdicts(task=None):
        model.export(out, task=task)
        command = [sys.executable, "-c", WITHOUT_TORCH, out / "example.py", *files]
        done = subprocess.run(command, check=True, capture_output=True)
        answers = list(map(json.loads, done.stdout.splitlines()))
        assert not done.stderr
        for answer, prediction in zip(answers, model.predict(files, task=task), strict=True):
            for field in ("label", "task", "unknown", "accepted", "score", "anomaly"):
                assert answer.get(field) == pytest.approx(getattr(prediction, field), abs=1e-3)
            assert answer.get("stale", False) == prediction.stale
        return {(answer["task"], answer.get("accepted")) for answer in answers}

    model.calibrate(*parts(30, 30), precision=0.8, task="parts", label="good")
    assert verdicts("parts") == {("parts", True), ("parts", False)}
    assert verdicts() == {("parts", False), ("task-0", None)}
    model.calibrate(*digits("012", 20, skip=20), precision=0.7)
    assert {("task-0", True), ("task-0", False)} <= verdicts()
    check_in_openvino(out, probes)
    model.export(out, int8=True)  # which the promise did not measure
    assert not run(out, probes)[1][-1].any()
    model.learn(*digits("0", 1, skip=60), task="task-0")
    assert verdicts() == {("parts", False), ("task-0", False)}
