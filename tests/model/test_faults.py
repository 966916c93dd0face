"""The model is always the old revision or the new one."""

import errno
import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from pictures import digits, snapshot

from budwood import Model, ModelError
from budwood.model.methods import dssae
from budwood.store import Folder, TensorFile, describe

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


@pytest.fixture(scope="module")
def task_file(new_model):
    donor = new_model()
    donor.learn(*digits("45", 3), task="more", adapter="head")
    donor.pack(file := donor.path.with_name("more.safetensors"), task="more")
    return file


@contextmanager
def before_each_write(action):
    def preceded(function):
        def step(*arguments, **options):
            action()
            return function(*arguments, **options)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, preceded(getattr(os, name)))
        yield


@pytest.fixture
def kills(tmp_path):
    """A kill runs no clean-up, so it leaves the folder as a copy taken at that moment finds it."""

    def during(work, folder):
        copies = {}

        def copy():
            # Steps between which nothing changed would only repeat the test.
            state = frozenset((path, path.stat().st_size) for path in folder.rglob("*"))
            state = state, tuple(path.read_bytes() for path in folder.glob("manifest.json"))
            if state not in copies:
                copies[state] = shutil.copytree(folder, tmp_path / f"killed-{len(copies)}")

        with before_each_write(copy):
            work()
        return list(copies.values())

    return during


def pictures_in(folder):
    return sum(b"JFIF" in content for content in snapshot(folder).values())


def classes_in(folder):
    return tuple(describe(folder, verify=True).classes) if Folder(folder).exists() else None


@pytest.mark.parametrize("name", [*CHANGES, "add"])
def test_a_kill_at_any_write_leaves_a_whole_model(model, name, task_file, kills):
    change, old = CHANGES.get(name, lambda model: model.add(task_file)), classes_in(model.path)
    moments = kills(lambda: change(model), model.path)
    assert {classes_in(moment) for moment in moments} == {old, classes_in(model.path)}
    for moment in moments:
        survivor = Model(moment)
        if classes_in(moment) == old:
            change(survivor)
        assert survivor.predict(PROBES) == model.predict(PROBES)


@pytest.mark.parametrize("verb", ["learn", "add"])
def test_a_kill_before_the_first_revision_leaves_room_for_it(
    new_model, backbones, task_file, verb, kills
):
    def start(model):
        return model.learn(*digits("45", 3)) if verb == "learn" else model.add(task_file)

    model = new_model()
    moments = kills(lambda: start(model), model.path)
    assert {classes_in(moment) for moment in moments} == {None, ("4", "5")}
    for moment in moments:
        survivor = Model(moment, backbone=backbones["vit"], image_size=32)
        if not classes_in(moment):
            with pytest.raises(ModelError, match="no model"):
                survivor.predict(PROBES)
            start(survivor)
        assert survivor.predict(PROBES) == model.predict(PROBES)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_kill_during_undo_or_redo_loses_no_revision(model, steps, kills):
    def back_and_forth():
        for step in [model.undo] * steps + [Folder(model.path).redo] * steps:
            step()

    revisions = model.info().revisions
    for moment in kills(back_and_forth, model.path):
        while Folder(moment).undone():
            Folder(moment).redo()
        assert describe(moment, verify=True).revisions == revisions


def test_a_kill_during_a_change_never_lets_redo_graft_an_old_future_onto_it(model, kills):
    model.rename("0", "zero")
    assert [model.undo(), model.undo()] == [2, 1]
    moments = kills(lambda: model.rename("1", "one"), model.path)
    found = {(classes_in(each), len(Folder(each).undone())) for each in moments}
    assert found == {(("0", "1"), 2), (("0", "one"), 0)}


@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("verb", ["forget", "keep"])
def test_after_a_kill_the_same_command_removes_the_pictures(new_model, verb, is_damaged, kills):
    def drop(model):
        with suppress(ModelError):  # The class may have gone already.
            model.forget("2") if verb == "forget" else model.learn(*digits("0", 1), keep=0)

    model = new_model()
    model.learn(*digits("01", 2))
    model.learn(*digits("2", 2), keep=2)
    if is_damaged:
        (model.path / "revisions" / "1.json").write_text("{")
    assert pictures_in(model.path) == 2
    for moment in kills(lambda: drop(model), model.path):
        drop(Model(moment))
        assert pictures_in(moment) == 0


def test_a_dssae_stream_killed_at_any_checkpoint_ends_the_same(new_model, kills, monkeypatch):
    monkeypatch.setattr("budwood.data.decoding.LONGEST_CHUNK", 12)
    monkeypatch.setattr(dssae, "BUFFER", 20)
    model, data = new_model(image_size=8, method="dssae"), digits("012", 11)
    moments = kills(lambda: model.stream(*data), model.path)
    assert {classes_in(moment) for moment in moments} == {None, ("0",), ("0", "1"), ("0", "1", "2")}
    for moment in moments:
        Model(moment, image_size=8, method="dssae").stream(*data)
        resumed, whole = (Folder(each).current().contents for each in (moment, model.path))
        assert resumed.model_dump_json() == whole.model_dump_json()
        describe(moment, verify=True)


def test_a_kill_during_pack_leaves_the_old_file_or_the_new(model, task_file, tmp_path, kills):
    (folder := tmp_path / "shared").mkdir()
    file = shutil.copyfile(task_file, folder / "task")
    moments = kills(lambda: model.pack(file, task="expert-1"), folder)
    found = {(moment / "task").read_bytes() for moment in moments}
    assert found == {task_file.read_bytes(), file.read_bytes()}
    for moment in moments:
        model.pack(moment / "task", task="expert-1")
        assert [path.read_bytes() for path in moment.iterdir()] == [file.read_bytes()]


def test_ctrl_c_at_any_write_leaves_a_whole_model_that_is_still_usable(model):
    old, found = classes_in(model.path), set()
    for last in count():
        steps = count()

        def interrupt(steps=steps, last=last):
            if next(steps) == last:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt), before_each_write(interrupt):
            model.forget("0")
            break
        found.add(classes := classes_in(model.path))
        if classes != old:
            model.undo()
    assert found == {old, ("1", "2")}


@pytest.mark.parametrize("read", ["predict", "verify"])
def test_a_reader_whose_files_are_pruned_goes_on_to_the_next_revision(model, read, monkeypatch):
    original = TensorFile.read

    def overtaken(file):
        monkeypatch.undo()
        model.undo()
        model.rename("0", "zero")
        return original(file)

    monkeypatch.setattr(TensorFile, "read", overtaken)
    if read == "predict":
        classes = sorted(c.label for c in Model(model.path).predict(PROBES)[0].top)
    else:
        classes = describe(model.path, verify=True).classes
    assert sorted(classes) == ["1", "zero"]


def test_a_drive_that_cannot_flush_a_folder_still_saves(model, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", files_only)
    assert model.rename("0", "zero") == 3


def test_saving_a_file_again_mends_it(model, task_file):
    model.add(task_file)
    model.forget(task="more")
    head = Folder(model.path).past(4)[-1].contents.experts[-1].inference["heads"]
    (model.path / "tensors" / head.name).write_bytes(bytes(head.size))
    model.add(task_file)
    assert classes_in(model.path) == ("0", "1", "2", "4", "5")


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
