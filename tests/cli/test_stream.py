import json
import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize("method", ["experts", "dscnne"])
def test_a_streamed_model_predicts(budwood, tmp_path, digits, backbone, method):
    model = tmp_path / "m"
    options = ("--backbone", backbone, "--image-size", 32) if method == "experts" else ()
    update = budwood("stream", model, digits, "--method", method, *options, "--json").record
    assert update["images"] == 90
    assert budwood("info", model, "--json").record["method"] == method
    assert len(budwood("predict", model, digits / "test", "--json").records) == 30


def test_a_bad_row_is_named_by_its_line(budwood, model, digits, tmp_path):
    good = next(digits.glob("test/one/*.png"))
    manifest = tmp_path / "list.csv"
    manifest.write_text(f"path,label\n{good},one\nabsent.png,one\n")
    assert "line 3" in budwood("stream", model, manifest, code=1).err
    assert budwood("stream", model, manifest, "--skip-bad", "--json").record["skipped"] == 1
    assert budwood("info", model, "--json").record["experts"][0]["images"] == 91


def test_watch_learns_what_lands_and_ends_on_ctrl_c(budwood, model, tmp_path, write_pictures):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    command = [sys.executable, "-m", "budwood", "stream", model, inbox, "--watch", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "Watching" in process.stderr.readline()
            write_pictures(tmp_path, ["three"], range(5))
            (tmp_path / "three").rename(inbox / "three")
            assert json.loads(process.stdout.readline())["classes_added"] == ["three"]
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert "three" in budwood("info", model, "--json").record["classes"]


def test_watch_has_no_splits(budwood, model, digits):
    assert "--split" in budwood("stream", model, digits, "--watch", "--split", "test", code=2).err
