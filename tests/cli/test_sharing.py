import shutil
import sys

import pytest


def test_pack_then_add_to_a_new_folder_gives_the_same_answers(
    budwood, model, digits, backbone, tmp_path
):
    file, copy = tmp_path / "digits.safetensors", tmp_path / "copy"
    packed = budwood("pack", model, file, "--task", "digits", "--json").record
    assert packed == {"file": str(file), "task": "digits", "bytes": file.stat().st_size}
    added = budwood("add", copy, file, "--backbone", backbone, "--json").record
    assert added == {"revision": 1, "task": "digits", "classes": ["one", "two", "zero"]}
    answers = [budwood("predict", each, digits / "test", "--json").out for each in (model, copy)]
    assert answers[0] == answers[1]
    assert "--with-sums" in budwood("learn", copy, digits, "--task", "digits", code=1).err


def test_a_clash_says_how_to_rename_and_undo_takes_the_task_out(budwood, model, tmp_path):
    budwood("pack", model, tmp_path / "file", "--task", "digits", "--with-sums")
    assert "--task" in budwood("add", model, tmp_path / "file", code=1).err
    assert "Added the task 'twin'" in budwood("add", model, tmp_path / "file", "--task", "twin").out
    first, second = budwood("info", model, "--verify", "--json").record["experts"]
    assert second == first | {"name": "twin"}
    budwood("undo", model)
    assert budwood("info", model, "--json").record["experts"] == [first]


def test_add_takes_pictures_only_when_asked_to(budwood, model, digits, backbone, tmp_path):
    budwood("learn", model, digits, "--keep", 2)
    budwood("pack", model, tmp_path / "file", "--task", "digits", "--with-pictures")
    for name, option, kept in (("plain", [], 0), ("keeping", ["--keep", 2], 6)):
        budwood("add", tmp_path / name, tmp_path / "file", "--backbone", backbone, *option)
        assert budwood("info", tmp_path / name, "--json").record["experts"][0]["kept"] == kept


def test_add_takes_a_backbone_that_lies_elsewhere(budwood, model, backbone, tmp_path):
    moved = shutil.copytree(backbone, tmp_path / "moved")
    budwood("pack", model, tmp_path / "file", "--task", "digits")
    budwood("add", tmp_path / "copy", tmp_path / "file", "--backbone", moved)
    assert budwood("info", tmp_path / "copy", "--json").record["backbone"] == str(moved)


@pytest.mark.parametrize(("package", "extra"), [("onnx", "export"), ("ray", "ray")])
def test_a_missing_extra_is_named(budwood, model, digits, tmp_path, monkeypatch, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    export, predict = ("export", model, tmp_path), ("predict", model, digits, "--ray", "nowhere")
    refused = budwood(*(export if extra == "export" else predict), code=1)
    assert f"pip install 'budwood[{extra}]'" in refused.err


@pytest.mark.parametrize("command", ["learn", "predict"])
def test_a_bad_ray_address_is_refused(budwood, model, digits, command):
    assert "no Ray address" in budwood(command, model, digits, "--ray", "nowhere", code=1).err
