"""Functions for the workers are defined inside the tests, so that Ray sends their code."""

import io
import json
import logging
import os
import pickle
import shutil
import socket
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import digits, joined, scores, snapshot, textures
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood import BackboneError, BudwoodError, DataError, Model, Unreadable
from budwood.cli import main
from budwood.cluster import connected, cpus_per_gpu, gathered, mapped, spread, tasks
from budwood.data import decoding
from budwood.experts import policy
from budwood.experts.lessons import extraction
from budwood.model import sharding

LESSON = digits("0123", 110)  # more than an expert keeps apart, in four shards
FEW = digits("012", 50)
PROBES = joined(digits("0123", 40, skip=120), textures(count=5, skip=100))[0]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_tiny_backbone("vit", tmp_path_factory.mktemp("backbone"))


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def models(backbone, tmp_path, monkeypatch):
    """Two new ones. Paths are relative to a folder that the workers are not in."""
    monkeypatch.chdir(tmp_path)
    return [Model(name, backbone=backbone, image_size=32, device="cpu") for name in "ab"]


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that the driver opens."""
    names, decode_one, deep_images = [], decoding.decode_one, decoding._deep_images

    def noted(sample):
        names.append(sample.name)
        return sample

    monkeypatch.setattr(decoding, "decode_one", lambda s, how: decode_one(noted(s), how))
    monkeypatch.setattr(decoding, "_deep_images", lambda s, v: deep_images(map(noted, s), v))
    return names


def assert_same_records(records, expected):
    assert [type(each) for each in records] == [type(each) for each in expected]
    for record, wanted in zip(records, expected, strict=True):
        fields = {name: x for name, x in vars(wanted).items() if not isinstance(x, list)}
        assert {name: getattr(record, name) for name in fields} == pytest.approx(fields, abs=1e-4)


def test_a_dead_address_is_refused():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(BudwoodError, match="No Ray cluster answers"):
            next(spread(f"127.0.0.1:{unheard.getsockname()[1]}", abs, [1]))


def test_a_programs_own_connection_is_kept_whatever_the_address(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    for name in "ray.init", "ray.shutdown", "socket.create_connection":
        monkeypatch.setattr(name, pytest.fail)
    with connected("127.0.0.1:1"):
        pass


def test_results_come_in_order_and_few_items_are_taken_ahead(address):
    items = iter(range(20))
    results = spread(address, lambda n: time.sleep(0.1 * (n % 5 == 0)) or n * n, items)
    assert next(results) == 0
    assert next(items) == 3  # one and a half for each of the two CPUs
    assert list(results) == [n * n for n in range(1, 20) if n != 3]


def test_faults_reach_the_caller_after_the_earlier_results(address):
    def items():
        yield from (-1, -2)
        raise DataError("cut short")

    results = spread(address, abs, items())
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(DataError, match="cut short"):
        next(results)
    with pytest.raises(BudwoodError, match="failed with ZeroDivisionError"):
        list(spread(address, lambda n: 1 / n, [0]))


@pytest.mark.parametrize("run", [spread, mapped])
def test_an_item_that_always_loses_its_worker_is_given_up(address, monkeypatch, run):
    monkeypatch.setattr(tasks, "RETRIES", 0)
    with pytest.raises(BudwoodError, match="could not finish"):
        list(run(address, lambda code: os._exit(code), [1]))


def test_sums_add_up_to_one_machines_model_though_a_worker_is_lost(
    address, backbone, tmp_path, monkeypatch
):
    lost = tmp_path / "lost"

    def spread_and_lose_a_worker(address, function, items):
        def work(numbered):
            if numbered[0] == 2 and not lost.exists():
                lost.touch()
                os._exit(1)
            return function(numbered[1])

        return spread(address, work, enumerate(items))

    monkeypatch.setattr(sharding, "spread", spread_and_lose_a_worker)
    alone, many = (Model(tmp_path / name, backbone=backbone, image_size=32) for name in "ab")
    recipe = {"adapter": "mask-rkr", "epochs": 1}  # which has a base to send as well
    assert many.learn(*LESSON, **recipe, ray=address) == alone.learn(*LESSON, **recipe)
    assert lost.exists()
    assert many.info().experts == alone.info().experts
    np.testing.assert_allclose(scores(many, PROBES), scores(alone, PROBES), atol=1e-3)


def test_predictions_match_in_order_without_the_models_folder(
    address, backbone, tmp_path, monkeypatch
):
    model = Model(tmp_path / "model", backbone=backbone, image_size=32)
    model.learn(*digits("01", 10), task="digits", adapter="sign-rkr", epochs=3)
    model.learn(*textures(count=10), task="textures", ray=address)
    inputs = [*PROBES[:70], b"no image", *PROBES[70:]]
    expected = model.predict(inputs, batch_size=16)
    assert isinstance(expected[70], Unreadable)

    def spread_without_the_folder(address, function, items):
        shutil.rmtree(tmp_path / "model")
        return spread(address, function, items)

    monkeypatch.setattr(sharding, "spread", spread_without_the_folder)
    records = model.predict(inputs, batch_size=16, ray=address)
    assert not (tmp_path / "model").exists()
    for record, wanted in zip(records, expected, strict=True):
        fields = {name: value for name, value in vars(record).items() if name != "top"}
        assert fields.pop("notes", None) == getattr(wanted, "notes", None)
        assert fields == pytest.approx({name: getattr(wanted, name) for name in fields}, abs=1e-4)


def test_a_worker_without_the_backbone_leaves_the_model_unchanged(address, backbone, tmp_path):
    local = shutil.copytree(backbone, tmp_path / "backbone")
    model = Model(tmp_path / "model", backbone=local, image_size=32)
    model.learn(*digits("01", 5))
    before = snapshot(tmp_path / "model")
    shutil.rmtree(local)  # The driver has it in memory.
    with pytest.raises(BackboneError, match="On a Ray worker"):
        model.learn(*digits("01", 5, skip=5), ray=address)
    assert snapshot(tmp_path / "model") == before


def test_files_give_one_machines_model_and_report_though_a_worker_is_lost(
    address, models, decoded, tmp_path, monkeypatch, capsys
):
    files = {f"{label}/{n:03}.png": png(x) for n, (x, label) in enumerate(zip(*FEW, strict=True))}
    files |= {"2/twin.png": files["2/100.png"], "2/disputed.png": files["0/000.png"]}
    files |= {
        "1/cut.png": files["1/050.png"][:60],
        "1/deep.png": png(FEW[0][1][::-1] * np.uint16(16)),
    }
    for name, content in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(content)
    lost, limits = tmp_path / "lost", {"MOST_ROWS": 60, "VALIDATED": 20}

    def gathered_in_small(address, function, groups, combine, *rest):
        def work(shard):
            if shard.images.name(0).startswith("data/2") and not lost.exists():
                lost.touch()
                os._exit(1)
            return function(shard)

        def fold_early(parts):
            with pytest.MonkeyPatch.context() as patch:
                for name, value in limits.items():
                    patch.setattr(f"budwood.experts.policy.{name}", value)
                return combine(parts)

        assert len(groups) == 2
        return gathered(address, work, groups, fold_early, *rest)

    monkeypatch.setattr(sharding, "gathered", gathered_in_small)
    monkeypatch.setattr(extraction, "PAGES_IN_A_RUN", 5)
    for name, value in limits.items():
        monkeypatch.setattr(policy, name, value)
    alone, many = models
    with pytest.raises(DataError, match=r"1 image cannot be used:\n  data/1/cut.png"):
        many.learn("data", range=(0, 4095), ray=address)
    update = many.learn("data", adapter="head", skip_bad=True, ray=address)
    assert lost.exists() and not decoded
    assert not capsys.readouterr().out  # where JSON goes
    assert update == alone.learn("data", adapter="head", skip_bad=True)
    assert (update.images, update.skipped) == (150, 4) and decoded
    assert many.info().experts == alone.info().experts
    np.testing.assert_allclose(scores(many, PROBES), scores(alone, PROBES), atol=1e-3)
    assert many.evaluate(*digits("12", 55)).taught == 100


def test_row_groups_are_learned_by_split_and_answered_in_order(address, models, decoded):
    images, labels = [*map(png, FEW[0]), png(FEW[0][0]), b"no image"], [*FEW[1], "0", "0"]
    splits = ["test" if row % 50 > 44 or row >= 150 else "train" for row in range(152)]
    table = pa.table({"image": images, "label": labels, "split": splits})
    Path("data").mkdir()
    pq.write_table(table[:90], "data/part-1.parquet", row_group_size=25)
    pq.write_table(table[90:], "data/part-2.parquet")
    alone, many = models
    update = many.learn("data", adapter="head", ray=address)
    records = many.predict("data", batch_size=16, ray=address)
    many.write_predictions("data", out="answers", ray=address)
    Path("answers/part-000001-of-000003.parquet").unlink()
    written = many.write_predictions("data", out="answers", ray=address)
    assert not decoded

    assert update == alone.learn("data", adapter="head") and update.images == 135
    assert "The test split holds 1 image of the training split too." in update.notes
    assert_same_records(records, alone.predict("data"))
    assert (written.resumed, written.unreadable) == (88, [records[-1]])
    rows = pq.read_table("answers").to_pydict()
    assert rows["path"] == [record.path for record in records]
    assert rows["score"][:-1] == pytest.approx([each.score for each in records[:-1]], abs=1e-4)


def test_the_driver_reads_from_the_first_shard_that_workers_see_otherwise(
    address, models, decoded, tmp_path, monkeypatch, caplog
):
    paths = [tmp_path / f"{number}.png" for number in range(150)]
    for path, image in zip(paths, FEW[0], strict=True):
        path.write_bytes(png(image))
    (stale := tmp_path / "old.png").write_bytes(png(PROBES[0]))

    def mapped_with_a_stale_copy(address, function, shards, *rest):
        swap = os.fsencode(paths[100]), os.fsencode(stale)
        shards = (pickle.loads(pickle.dumps(shard).replace(*swap)) for shard in shards)
        return mapped(address, function, shards, *rest)

    monkeypatch.setattr(sharding, "mapped", mapped_with_a_stale_copy)
    alone, many = models
    with caplog.at_level(logging.INFO, "budwood"):
        update = many.learn(paths, FEW[1], adapter="head", ray=address)
    assert "So this machine reads the images" in caplog.text
    assert update == alone.learn(paths, FEW[1], adapter="head")
    decoded.clear()
    records = many.predict(paths, batch_size=16, ray=address)
    assert str(paths[100]) in decoded
    assert_same_records(records, alone.predict(paths))
    assert not any(isinstance(record, Unreadable) for record in records)


def test_each_gpu_has_one_worker_which_lasts(address):
    def seen(item):
        return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    assert cpus_per_gpu(address) == 2
    first, second = gathered(address, seen, [range(3), range(2)], set, lambda _: None, True)
    assert first == second and [card for card, _ in first] == ["0"]


def test_a_benchmarks_runs_give_what_they_do_here(address, tmp_path, capsys):
    for number, (image, label) in enumerate(zip(*digits("0123", 20), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{number}.png")

    def matrices(out, *options):
        command = ["bench", "split-mnist", "--methods", "er,finetune", "--json", *options]
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--data", str(tmp_path / "data"), "--out", str(tmp_path / out)])
        return [result["matrix"] for result in json.loads(capsys.readouterr().out)["results"]]

    assert matrices("there", "--ray", address) == matrices("here")
