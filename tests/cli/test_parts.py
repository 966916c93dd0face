"""`predict --parquet`. The 120 digits make two parts."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import snapshot
from PIL import Image

from budwood import Model

FIRST, SECOND = (f"answers/part-00000{number}-of-000002.parquet" for number in (0, 1))


@pytest.fixture
def photos(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(digits, Path("photos"))


def test_the_parts_hold_what_json_does(budwood, model, photos):
    (photos / "test" / "cut.png").write_bytes(b"\x89PNG")
    records = budwood("predict", model, photos, "--json", code=1).records
    for resumed in (0, 121):
        run = budwood("predict", model, photos, "--parquet", "answers", "--json", code=1)
        assert run.record == {
            "images": 121,
            "parts": 2,
            "resumed": resumed,
            "unreadable": records[:1],
        }
        assert "Cannot read photos/test/cut.png" in run.err
    rows = pq.read_table("answers").to_pylist()

    def filled(record):
        return {name: value for name, value in record.items() if value is not None}

    assert [*map(filled, rows)] == [*map(filled, records)]


@pytest.mark.parametrize("packed", [False, True])
def test_a_stopped_run_goes_on_with_the_missing_parts(budwood, model, photos, packed):
    inputs = shutil.make_archive("photos", "zip", photos) if packed else photos

    def stop(stage, done, total):
        if stage == "Predicting" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Model(model, progress=stop).write_predictions(inputs, out="answers")
    Path(SECOND + ".unfinished").write_bytes(b"PAR1")
    written = Path(FIRST).stat()
    assert (
        "earlier run wrote 64 rows" in budwood("predict", model, inputs, "--parquet", "answers").out
    )
    assert Path(FIRST).stat().st_ino == written.st_ino
    budwood("predict", model, inputs, "--parquet", "at-once")
    assert pq.read_table("answers") == pq.read_table("at-once")


def test_a_table_that_lists_its_files_in_another_order_is_other_input(budwood, model, photos):
    paths = ["dark.bmp", "light.bmp"]  # of one size and time
    for path, shade in zip(paths, (0, 255), strict=True):
        Image.new("L", (8, 8), shade).save(path)
        os.utime(path, (0, 0))
    for order, code in ((paths, 0), (paths[::-1], 1)):
        pq.write_table(pa.table({"image": order}), "list.parquet")
        run = budwood("predict", model, "list.parquet", "--parquet", "answers", code=code)
    assert "other inputs" in run.err


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ("model", "another model or revision"),
        ("options", "other options"),
        ("file", "files that have changed"),
        ("name", "other inputs"),
        ("count", "other inputs"),
        ("zip", "files that have changed"),
        ("part", "budwood did not write it"),
        ("stranger", "holds 'notes.txt'"),
    ],
)
def test_answers_of_two_kinds_are_never_mixed(budwood, model, photos, change, refusal):
    def given():
        return shutil.make_archive("photos", "zip", photos) if change == "zip" else photos

    budwood("predict", model, given(), "--parquet", "answers")
    Path(FIRST).unlink()
    *_, other, last = sorted(photos.glob("train/zero/*"))
    match change:
        case "model":
            budwood("rename", model, "zero", "nought")
        case "file" | "zip":
            last.write_bytes(other.read_bytes())
            os.utime(last, (0, 400_000_000))
        case "name":
            last.rename(last.with_name("zz.png"))
        case "count":
            shutil.copy(last, last.with_name("zz.png"))
        case "part":
            pq.write_table(pq.read_table(SECOND).replace_schema_metadata(), SECOND)
        case "stranger":
            Path("answers/notes.txt").write_text("mine")
    before, options = snapshot(Path("answers")), ["--top", 1] * (change == "options")
    assert (
        refusal in budwood("predict", model, given(), "--parquet", "answers", *options, code=1).err
    )
    assert snapshot(Path("answers")) == before


def test_what_parts_cannot_be_is_refused(budwood, model, photos):
    def refusal(*options, code=1):
        return budwood("predict", model, photos, "--parquet", *options, code=code).err

    Path("mine.parquet").write_text("mine")
    assert "Cannot write to mine.parquet" in refusal("mine.parquet")
    assert "is within the input" in refusal("photos/answers")
    assert "--parquet" in refusal("answers", "--csv", "-", code=2)
    assert "--parquet" in refusal("answers", "--motion", code=2)
    assert sorted(map(str, Path().iterdir())) == ["mine.parquet", "model", "photos"]
