"""Faults that only real processes have: signals, rivals and permissions."""

import signal
import sys
from functools import partial

import pytest
from children import Child, signalled, unprivileged
from pictures import digits
from PIL import Image

from budwood.store import describe


@pytest.fixture
def model(new_model):
    model = new_model()
    model.learn(*digits("01", 3), task="digits", adapter="head")
    model.rename("0", "zero")
    return model.path


@pytest.fixture
def lesson(tmp_path):
    def write(name, skip=0):
        (folder := tmp_path / f"{name}-{skip}" / name).mkdir(parents=True)
        Image.fromarray(digits(name, 1, skip)[0][0]).save(folder / "image.png")
        return folder.parent

    return write


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_leaves_the_old_revision_and_frees_the_lock(model, lesson, number, code):
    command, before = ["learn", model, lesson("2")], describe(model)
    [ending] = Child(command, prepare=partial(signalled, number)).wait()
    assert ending.code == code, ending.message
    assert describe(model, verify=True) == before

    assert [ending.code for ending in Child(command).wait()] == [0]
    assert describe(model, verify=True).classes == ["zero", "1", "2"]
    assert not list(model.rglob("*.unfinished"))


def test_two_writers_lose_no_update(model, lesson):
    task = describe(model).experts[0].name
    work = [
        [["learn", model, lesson(name, skip), "--task", task] for skip in range(4)] for name in "23"
    ]
    writers = [Child(*commands) for commands in work]
    assert [ending.code for writer in writers for ending in writer.wait()] == [0] * 8
    info = describe(model, verify=True)
    assert (info.revision, info.experts[0].images) == (10, 14)


@pytest.mark.skipif(sys.platform != "linux", reason="drops Linux capabilities")
@pytest.mark.parametrize("lock", ["absent", "writable"])
def test_a_read_only_model_is_read_and_refuses_each_change(model, lesson, tmp_path, lock):
    data, task = lesson("2"), tmp_path / "task"
    reads = [
        ["info", model, "--verify"],
        ["predict", model, data],
        ["evaluate", model, data],
        ["pack", model, task, "--task", "digits"],
    ]
    changes = [
        ["learn", model, data],
        ["stream", model, data],
        ["rename", model, "1", "one"],
        ["forget", model, "1"],
        ["undo", model],
        ["add", model, task, "--task", "again"],
        ["pack", model, model / "task", "--task", "digits"],
        ["add", model / "inner", task, "--backbone", describe(model).backbone],
    ]
    (model / ".lock").unlink(missing_ok=True)
    if lock == "writable":
        (model / ".lock").touch()
    before, folders = describe(model), [model, model / "tensors", model / "revisions"]
    for folder in folders:
        folder.chmod(0o555)
    endings = Child(*reads, *changes, prepare=unprivileged).wait()
    for folder in folders:
        folder.chmod(0o755)

    assert [ending.code for ending in endings] == [0] * len(reads) + [1] * len(changes), endings
    for ending in endings[len(reads) :]:
        assert "Cannot write" in ending.message
        assert "Permission denied" in ending.message
    assert describe(model, verify=True) == before
