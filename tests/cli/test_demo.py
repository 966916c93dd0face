import sys
import tempfile

import pytest

from budwood import demo


@pytest.fixture(autouse=True)
def fewer_pictures(monkeypatch):
    def shortened(load=demo.load_lessons):
        lessons = load().items()
        return {
            name: {label: stack[:44] for label, stack in each.items()} for name, each in lessons
        }

    monkeypatch.setattr(demo, "load_lessons", shortened)


def test_demo_learns_three_lessons_and_keeps_no_training_picture(budwood, tmp_path, backbone):
    folder = tmp_path / "demo"
    story = budwood("demo", folder, "--backbone", backbone, "--json").record
    assert [len(step["accuracy"]) for step in story["steps"]] == [1, 2, 3]
    assert len(story["predictions"]) == len(story["info"]["classes"]) == 13
    assert sorted(path.name for path in folder.iterdir()) == ["model", "test"]
    measured = budwood("evaluate", folder / "model", folder / "test/digits-0-4", "--json").record
    assert story["steps"][-1]["accuracy"]["digits 0-4"] == measured["accuracy"] > 0.5
    assert not any("flatters" in note for note in measured["notes"])


def test_demo_narrates_and_leaves_nothing_behind(budwood, tmp_path, backbone, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    story = budwood("demo", "--backbone", backbone).out
    assert story.count("right on unseen pictures") == 6
    assert not list(tmp_path.glob("budwood*"))


def test_demo_leaves_a_used_folder_alone(budwood, tmp_path):
    (tmp_path / "train").mkdir()
    assert "not empty" in budwood("demo", tmp_path, code=1).err
    assert list(tmp_path.iterdir()) == [tmp_path / "train"]


def test_demo_says_what_to_install(budwood, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    assert "`demo` extra" in budwood("demo", code=1).err
