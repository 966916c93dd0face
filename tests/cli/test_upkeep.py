"""info, rename, forget and undo."""

import shutil
from dataclasses import fields

from budwood.results import Info


def classes(budwood, model):
    return sorted(budwood("info", model, "--json").record["classes"])


def test_info_shows_classes_experts_and_revisions(budwood, model):
    info = budwood("info", model, "--json").record
    assert list(info) == [field.name for field in fields(Info)]
    summary = budwood("info", model).out
    assert "3 classes in 1 expert, at revision 1" in summary
    assert "Classes of 'digits': one, two, zero" in summary
    assert info["revisions"][0]["summary"] in summary


def test_verify_names_a_damaged_file(budwood, model):
    assert "matches its hash" in budwood("info", model, "--verify").out
    file = max(model.rglob("*.safetensors"), key=lambda file: file.stat().st_size)
    stored = bytearray(file.read_bytes())
    stored[-1] ^= 1
    file.write_bytes(stored)
    assert file.name in budwood("info", model, "--verify", code=1).err


def test_rename_forget_and_undo(budwood, model):
    assert budwood("rename", model, "zero", "nought", "--json").record == {"revision": 2}
    assert budwood("forget", model, "one", "--json").record == {"revision": 3}
    assert classes(budwood, model) == ["nought", "two"]
    assert budwood("undo", model, "--json").record == {"revision": 2}
    assert classes(budwood, model) == ["nought", "one", "two"]
    assert "revision 1" in budwood("undo", model).out
    assert classes(budwood, model) == ["one", "two", "zero"]


def test_forget_and_undo_say_what_became_of_kept_pictures(budwood, model, digits):
    budwood("learn", model, digits, "--keep", 2)
    assert "but for 2 kept pictures, now deleted for good" in budwood("forget", model, "one").out
    assert "It deleted 2 kept pictures for good" in budwood("undo", model).out
    assert "still holds 4 pictures" in budwood("undo", model).out
    assert "No model is left" in budwood("undo", model).out
    assert budwood("redo", model, "--json").record == {"revision": 1}
    assert [each["revision"] for each in budwood("info", model, "--json").record["undone"]] == [
        2,
        3,
    ]
    assert "revision 2" in budwood("redo", model).out


def test_task_tells_experts_apart(budwood, model, tmp_path, write_pictures):
    data = write_pictures(tmp_path / "data", {"brick": "zero", "grass": "grass"})
    budwood("learn", model, data, "--task", "textures", "--adapter", "head")
    assert "--task" in budwood("rename", model, "zero", "brick", code=1).err
    budwood("rename", model, "zero", "brick", "--task", "textures")
    assert "Forgot the task 'digits'" in budwood("forget", model, "--task", "digits").out
    assert classes(budwood, model) == ["brick", "grass"]


def test_forget_needs_a_class_or_a_task(budwood, model):
    assert "name a class" in budwood("forget", model, code=2).err


def test_a_backbone_that_has_moved_can_be_named(budwood, digits, backbone, tmp_path):
    model, first = tmp_path / "moving", shutil.copytree(backbone, tmp_path / "first")
    budwood("learn", model, digits, "--backbone", first, "--image-size", 32)
    moved = "--backbone", first.rename(tmp_path / "second")
    assert "--backbone" in budwood("predict", model, digits, code=1).err
    budwood("predict", model, digits, *moved)
    budwood("rename", model, "zero", "nought", *moved)
    assert '"label": "nought"' in budwood("predict", model, digits, "--json").out
