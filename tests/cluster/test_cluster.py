"""Functions for the workers are defined inside the tests, so that Ray sends their code."""

import json
import os
import shutil
import socket
import time

import numpy as np
import pytest
from pictures import digits, joined, scores, snapshot, textures
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood import BackboneError, BudwoodError, DataError, Model, Unreadable
from budwood.cli import main
from budwood.cluster import connected, spread, spreading
from budwood.model import sharding

LESSON = digits("0123", 110)  # more than an expert keeps apart, in four shards
PROBES = joined(digits("0123", 40, skip=120), textures(count=5, skip=100))[0]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_tiny_backbone("vit", tmp_path_factory.mktemp("backbone"))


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


def test_an_item_that_always_loses_its_worker_is_given_up(address, monkeypatch):
    monkeypatch.setattr(spreading, "RETRIES", 0)
    with pytest.raises(BudwoodError, match="could not finish"):
        list(spread(address, lambda code: os._exit(code), [1]))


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
