"""Windows, network drives and full disks, as far as they can be imitated here."""

import errno
import fcntl
import io
import os
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from budwood import Model, ModelError, atomic
from budwood.cli import main
from budwood.model import repository_of
from budwood.serve import Settings, create_app
from budwood.store import Folder
from budwood.store.locking import has_expired


def denied_at_first(method, name, times):
    """As Windows does while another program has the file open."""
    denials = iter(range(times))

    def denying(*paths, **options):
        if paths[-1].match(name) and next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return method(*paths, **options)

    return denying


def test_an_update_outlasts_a_program_that_has_its_files_open(model, monkeypatch):
    monkeypatch.setattr(Path, "replace", denied_at_first(Path.replace, "manifest.json", 3))
    monkeypatch.setattr(Path, "read_bytes", denied_at_first(Path.read_bytes, "manifest.json", 2))
    monkeypatch.setattr(Path, "unlink", denied_at_first(Path.unlink, "*.safetensors", 999))
    assert Model(model).forget("one") == 2
    assert Model(model).undo() == 1


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_writers_take_turns_on_a_drive_without_flock(model, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    def give_up(stage, *_):
        raise InterruptedError(errno.EINTR, stage)

    monkeypatch.setattr(fcntl, "flock", flock)
    assert (model / ".lock").exists()  # as it is in a copied model
    with Folder(model).writing(give_up), pytest.raises(ModelError, match="Waiting for another"):
        Model(model, progress=give_up).rename("one", "uno")
    assert Model(model, progress=give_up).rename("one", "uno") == 2

    monkeypatch.setattr("budwood.store.locking.LEASE_SECONDS", 0.2)
    with Folder(model).writing():
        held = (model / ".lease").read_bytes()
    (model / ".lease").write_bytes(held)  # as if it was copied in the middle of an update
    assert Model(model).rename("uno", "eins") == 3


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_writer_that_lost_its_lease_saves_nothing(model, monkeypatch, is_noticed):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    if is_noticed:
        monkeypatch.setattr("budwood.store.locking.LEASE_SECONDS", 0.06)
    with (folder := Folder(model)).writing():
        late = folder.current().model_copy(update={"revision": 2, "summary": "late"})
        (model / ".lease").unlink()  # as a writer does that finds it expired
        if is_noticed:
            deadline = time.monotonic() + 30
            while not has_expired(folder._turn[0]) and time.monotonic() < deadline:
                time.sleep(0.02)
        else:
            Model(model).rename("one", "uno")
        with pytest.raises(ModelError, match="lost its turn"):
            folder.commit(late)
    assert "late" not in [each.summary for each in Model(model).info(verify=True).revisions]


def test_printed_csv_is_utf8_in_any_code_page(model, digits, monkeypatch):
    Model(model).rename("one", "один")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", str(model), str(digits / "test/one"), "--csv", "-"])
    assert '"один"' in pipe.buffer.getvalue().decode()


@pytest.mark.parametrize(
    ("command", "option", "name"),
    [("predict", "--csv", "a.csv"), ("evaluate", "--report", "a.html")],
)
def test_a_full_disk_leaves_the_old_output(
    budwood, taught, digits, tmp_path, monkeypatch, command, option, name
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with atomic.output(tmp_path / name) as file:
        file.write("old")
    monkeypatch.setattr(os, "fsync", full)
    run = budwood(command, taught, digits / "test", option, tmp_path / name, code=1)
    assert "No space left" in run.err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "old"}


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    with atomic.output(tmp_path / "link.csv") as file:
        file.write("new")
    assert (tmp_path / "private.csv").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "private.csv").stat().st_mode) == 0o600


def test_only_the_main_thread_uses_mps(taught, digits, monkeypatch):
    """Where torch has no MPS, whatever touches it fails."""
    expected = Model(taught, device="cpu").predict(digits / "test")
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    monkeypatch.setattr("budwood.backbones.devices._fault_of", lambda device: None)
    model = Model(taught, device="mps")
    assert repository_of(model).device.type == "mps"
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(model.predict, [digits / "test"] * 2)) == [expected] * 2
        made_there = threads.submit(Model, taught, device="mps").result()
    assert made_there.predict(digits / "test") == expected
    app = create_app(taught, Settings(host="localhost", upload_bytes=10**6, queue=1), "mps")
    with TestClient(app, base_url="http://localhost") as client:
        files = {"file": Path(expected[0].path).read_bytes()}
        assert client.post("/predict", files=files).json()["label"] == expected[0].label
