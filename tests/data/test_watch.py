import shutil
import threading
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from budwood.data import Preprocessing, decode, watch, watching
from budwood.errors import DataError


class Watcher(threading.Event):
    """Watches on a clock that only the test moves. It is its own stop event, and never sleeps."""

    def __init__(self, root, monkeypatch):
        super().__init__()
        self.root, self.now = root, 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: 0)
        monkeypatch.setattr(watching, "time", clock)
        self.polls = watch(root, stop=self)

    def wait(self, timeout):
        return self.is_set()

    def after(self, seconds):
        """What is handed over by a poll now and another `seconds` later."""
        samples = next(self.polls)
        self.now += seconds
        images = decode(samples + next(self.polls), Preprocessing(8))
        return {Path(i.name).relative_to(self.root).as_posix(): i.error or i.label for i in images}


@pytest.fixture
def watcher(folder, monkeypatch):
    return Watcher(folder(), monkeypatch)


def test_files_arrive_once_they_settle(folder, monkeypatch):
    watcher = Watcher(folder("cat/a.png", "dog/"), monkeypatch)
    assert watcher.after(2) == {"cat/a.png": "cat"}
    folder("dog/a.png", "owl/new/a.png")
    assert watcher.after(0.5) == {}
    assert watcher.after(2) == {"dog/a.png": "dog", "owl/new/a.png": "owl"}
    assert watcher.after(100) == {}
    watcher.set()
    assert list(watcher.polls) == []


def test_a_writer_may_pause(watcher, folder, png):
    path, whole = folder("cat/") / "cat/a.png", png(size=(32, 32))
    for written in 0, 20, 2000:
        path.write_bytes(whole[:written])
        assert watcher.after(45) == {}
    path.write_bytes(whole)
    assert watcher.after(2) == {"cat/a.png": "cat"}


def test_a_bad_file_is_reported_once_and_again_if_it_changes(watcher, folder):
    (folder("cat/") / "cat/a.png").write_bytes(b"")
    assert watcher.after(61) == {"cat/a.png": "the file is empty"}
    assert watcher.after(61) == {}
    folder("cat/a.png")
    assert watcher.after(2) == {"cat/a.png": "cat"}


def test_temporary_names_wait_for_their_rename(watcher, folder):
    names = ["a.png.part", "b.png.crdownload", "c.tmp.png", ".d.png", "e.png.download/e.png"]
    root = folder(*(f"cat/{name}" for name in names), "car.part/f.png", "cat/g.temp.2.png")
    assert watcher.after(100) == {"car.part/f.png": "car.part", "cat/g.temp.2.png": "cat"}
    (root / "cat/a.png.part").rename(root / "cat/a.png")
    assert watcher.after(2) == {"cat/a.png": "cat"}


def test_a_loose_file_is_reported_and_a_moved_one_relabelled(watcher, folder):
    root = folder("a.png", "cat/", "dog/")
    assert "no label" in watcher.after(61)["a.png"]
    (root / "a.png").rename(root / "cat/a.png")
    assert watcher.after(2) == {"cat/a.png": "cat"}
    (root / "cat/a.png").rename(root / "dog/a.png")
    assert watcher.after(2) == {"dog/a.png": "dog"}


def test_masks_are_not_handed_over(watcher, folder):
    folder("cat/a.png", "cat/a_mask.png", "masks/cat/a.png")
    assert watcher.after(2) == {"cat/a.png": "cat"}


def test_a_full_folder_is_handed_over_in_parts(watcher, folder, monkeypatch):
    monkeypatch.setattr(watching, "MOST_PER_POLL", 2)
    folder("cat/a.png", "cat/b.png", "cat/c.png")
    assert list(watcher.after(2)) == ["cat/a.png", "cat/b.png"]
    assert list(watcher.after(0)) == ["cat/c.png"]


def test_only_a_folder_of_classes_is_watched(watcher, folder):
    root = folder("train/cat/a.png", "test/cat/a.png")
    with pytest.raises(DataError, match="splits or a wrapper"):
        watch(root, stop=watcher)
    shutil.rmtree(root)
    with pytest.raises(DataError, match="not a folder"):
        watch(root, stop=watcher)
    with pytest.raises(DataError, match="is gone"):
        watcher.after(1)


def test_splits_that_land_later_are_refused_too(watcher, folder):
    folder("train/cat/a.png", "train/dog/b.png")
    with pytest.raises(DataError, match="splits or a wrapper"):
        watcher.after(2)


def test_events_bring_files_between_the_scans_of_a_large_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SCANNING_SHARE", 1e-9)
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 0.02)
    root, seen = folder("cat/a.png", ".owl/c.png"), {}
    polls = watch(root, stop=threading.Event())

    def wait_for(name):
        for samples in islice(polls, 1000):
            seen.update({Path(s.name).relative_to(root).as_posix(): s.label for s in samples})
            if name in seen:
                return seen[name]
        return None

    assert wait_for("cat/a.png") == "cat"
    monkeypatch.delattr(watching, "list_folder")
    folder("dog/b.png", "dog/.hidden.png", "dog/notes.txt")
    assert wait_for("dog/b.png") == "dog"
    (root / ".owl").rename(tmp_path / "owl")
    (tmp_path / "owl").rename(root / "owl")
    assert wait_for("owl/c.png") == "owl"
    (root / "cat/a.png").rename(root / "dog/a.png")
    assert wait_for("dog/a.png") == "dog"
    assert len(seen) == 4


@pytest.mark.parametrize("header", ["id,label", "id,breed"])
def test_a_folder_whose_labels_are_in_a_table_is_refused(folder, monkeypatch, header):
    root = folder("train_images/a.png", "test_images/b.png")
    (root / "train.csv").write_text(f"{header}\na,manx")
    with pytest.raises(DataError, match=r"train\.csv"):
        Watcher(root, monkeypatch)


def test_a_table_that_repeats_the_folders_is_no_obstacle(folder, monkeypatch):
    root = folder("cat/a.png", "dog/b.png")
    (root / "list.csv").write_text("path,label\ncat/a.png,cat")
    assert Watcher(root, monkeypatch).after(2) == {"cat/a.png": "cat", "dog/b.png": "dog"}
