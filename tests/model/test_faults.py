"""The model is always the old revision or the new one."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from pictures import digits, scores, snapshot

from budwood import Model, ModelError
from budwood.store import describe

PROBES = digits("012", 2, skip=100)[0]
CHANGES = {
    "learn": lambda model: model.learn(*digits("3", 5)),
    "stream": lambda model: model.stream(*digits("3", 5)),
    "rename": lambda model: model.rename("0", "zero"),
    "forget": lambda model: model.forget("0"),
    "undo": lambda model: model.undo(),
}


@pytest.fixture
def model(new_model):
    model = new_model()
    model.learn(*digits("01", 5))
    model.learn(*digits("2", 5))
    return model


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_write_leaves_a_whole_model(model, change, tmp_path, monkeypatch):
    """A kill runs no clean-up, so it leaves the folder as a copy taken at that moment finds it."""
    old, numbers, moments = model.info().classes, count(), []

    def copying(function):
        def step(*arguments, **options):
            moments.append(shutil.copytree(model.path, tmp_path / str(next(numbers))))
            return function(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        CHANGES[change](model)
    new = model.info().classes

    found = [describe(moment, verify=True).classes for moment in moments]
    assert {tuple(classes) for classes in found} == {tuple(old), tuple(new)}
    for moment, classes in zip(moments, found, strict=True):
        survivor = Model(moment)
        if classes == old:
            CHANGES[change](survivor)
        assert np.array_equal(scores(survivor, PROBES), scores(model, PROBES))


def test_a_full_disk_is_named_and_gets_its_space_back(model, monkeypatch):
    stored, writes, fsync = snapshot(model.path), count(), os.fsync

    def filling(descriptor):
        if next(writes) == 6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(ModelError, match="No space left"):
        CHANGES["learn"](model)
    assert snapshot(model.path) == stored
    assert CHANGES["learn"](model).classes_added == ["3"]


def test_two_writers_both_land_while_a_reader_never_fails(model):
    def write(name):
        writer = Model(model.path)
        for skip in range(8):
            writer.learn(*digits(name, 1, skip))

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, name) for name in "34"]
        while not all(writer.done() for writer in writers):
            assert len(model.predict(PROBES)) == len(PROBES)
        for writer in writers:
            writer.result()
    assert (model.info().revision, model.info().experts[0].images) == (18, 31)


def test_a_flipped_byte_in_any_file_is_named(model):
    for path in [*model.path.rglob("*.json"), *model.path.rglob("*.safetensors")]:
        content = path.read_bytes()
        middle = content.index(b"sha256") + 20 if path.suffix == ".json" else len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        with pytest.raises(ModelError, match=f"damaged: .*{path.name}"):
            describe(model.path, verify=True)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "damaged"),
        ("[]", "no budwood manifest"),
        (json.dumps({"format": 99}), "format 99"),
    ],
)
def test_a_strange_manifest_is_refused(model, content, message):
    (model.path / "manifest.json").write_text(content)
    with pytest.raises(ModelError, match=message):
        model.predict(PROBES)


def test_a_folder_of_other_things_is_left_alone(backbones, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(ModelError, match=r"holds thesis\.txt"):
        Model(tmp_path, backbone=backbones["vit"], image_size=32).learn(*digits("01", 3))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_only_its_own_files_are_pruned(backbones, tmp_path):
    (mine := tmp_path / "tensors" / "mine.safetensors").parent.mkdir()
    mine.write_text("mine")
    Model(tmp_path, backbone=backbones["vit"], image_size=32).learn(*digits("01", 3))
    assert mine.read_text() == "mine"


def test_a_damaged_old_revision_only_ends_the_history(model):
    model.rename("0", "zero")
    (model.path / "revisions" / "1.json").write_text("")
    assert [each.revision for each in model.info().revisions] == [2, 3]
    assert model.undo() == 2
    with pytest.raises(ModelError, match=r"damaged: .*1\.json"):
        model.undo()
