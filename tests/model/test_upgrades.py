"""Older formats are upgraded as they are read, and every new revision has format 3."""

import hashlib
import json
import re

import format_one
import pytest
from forgery import fields_of, seal
from format_one import image
from pictures import digits, scores, snapshot

from budwood import Model
from budwood.store import Folder
from budwood.store.arrays import arrays_of


@pytest.fixture
def old(tmp_path):
    format_one.write_patches(folder := tmp_path / "old")
    return folder


def test_an_old_revision_keeps_its_bytes_format_and_checksum(old):
    before, model = snapshot(old), Model(old)
    checksum = json.loads((old / "manifest.json").read_text())["checksum"]
    model.predict([image(0)])
    assert snapshot(old) == before
    model.forget("red")
    assert (model.info().format, model.info().revisions[0].checksum) == (3, checksum)
    assert model.undo() == 1
    assert model.info().format == 1
    assert before.items() <= snapshot(old).items()


def test_a_task_of_an_old_model_is_packed_in_format_3(old, tmp_path):
    Model(old).pack(file := tmp_path / "task", task="head")
    assert re.search(rb'format\\": (\d)', file.read_bytes())[1] == b"3"
    Model(tmp_path / "new").add(file)
    assert Model(tmp_path / "new").predict([image(5)]) == Model(old).predict([image(5)])


def test_a_promise_for_an_expert_of_format_1_outlasts_other_changes(old):
    fields = fields_of(old)
    hashes = sorted(
        file["sha256"] for file in fields["contents"]["experts"][0]["inference"].values()
    )
    promise = {"task": "head", "label": None, "precision": 0.9, "confidence": 0.95}
    promise |= {"measure": "score", "threshold": 0.5}
    promise["fingerprint"] = hashlib.sha256("".join(hashes).encode()).hexdigest()
    seal(old, fields | {"format": 2, "promises": [promise]})
    model = Model(old)
    model.rename("red", "rot")
    model.learn(*digits("01", 3), task="digits", keep=1)
    assert [each.stale for each in model.info().promises] == [False]


def test_an_old_expert_without_its_sums_forgets_a_class(old):
    model = Model(old)
    assert scores(model, [image(5)]).shape == (1, 2)
    model.forget("red")
    assert [(c.label, c.score) for c in Model(old).predict([image(5)])[0].top] == [("blue", 1)]
    (record,) = Folder(old).current().contents.experts
    blue = format_one.wave(0, 4608, 2)[:, 1:].half().numpy()
    assert (arrays_of(record)["inference/head"]["weights"] == blue).all()


def test_an_update_neither_reads_nor_writes_the_files_that_it_leaves_alone(new_model):
    model = new_model()
    model.learn(*digits("01", 6), task="idle")
    model.learn(*digits("23", 70), task="busy", adapter="sign-rkr", epochs=1)
    folder = Folder(model.path)
    idle, busy = folder.current().contents.experts
    for file in (*idle.learning.values(), *idle.ledger):
        (folder.tensors / file.name).unlink()
    kept = [folder.tensors / busy.files()[p].name for p in ("inference/adapter", "learning/rows.0")]
    before = [path.stat().st_mtime_ns for path in kept]
    assert Model(model.path).learn(*digits("23", 2, skip=70), task="busy").images == 4
    assert [path.stat().st_mtime_ns for path in kept] == before
