import csv
import io
import os
import shutil
from pathlib import Path

import pytest

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "＝1+1"]


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_json_has_a_line_for_each_image(budwood, model, digits):
    records = budwood("predict", model, digits / "test", "--json").records
    assert sorted(Path(each["path"]) for each in records) == sorted(digits.glob("test/*/*.png"))
    assert list(records[0])[:6] == ["path", "label", "score", "task", "unknown", "top"]
    assert records[0]["notes"] == []
    assert sum(each["label"] == Path(each["path"]).parent.name for each in records) >= 24
    assert {len(each["top"]) for each in records} == {3}


def test_skipped_files_are_counted(budwood, model, tmp_path, write_pictures):
    (write_pictures(tmp_path / "photos", ["zero"], range(2)) / "notes.txt").write_text("mine")
    assert "Note: Skipped 1 " in budwood("predict", model, tmp_path / "photos").err


def test_text_shows_as_many_candidates_as_asked(budwood, model, digits):
    picture = next(digits.glob("test/zero/*.png"))
    best = budwood("predict", model, picture, "--json").record
    line = budwood("predict", model, picture).out
    assert line.startswith(f"{picture}: ")
    assert line.endswith(f"{best['label']} ({best['score']:.0%})  [digits]\n")
    assert budwood("predict", model, picture, "--top", 2).out.count("%") == 2


def test_strangers_are_marked_unknown(budwood, model, tmp_path, write_pictures):
    assert "unknown" in budwood("predict", model, write_pictures(tmp_path / "new", ["grass"])).out


def test_an_unreadable_image_does_not_stop_the_rest(budwood, model, digits, tmp_path):
    torn = tmp_path / "torn.png"
    torn.write_bytes(b"\x89PNG")
    run = budwood("predict", model, torn, digits / "test", "--json", code=1)
    assert list(run.records[0]) == ["path", "error"]
    assert sum("label" in each for each in run.records) == 30
    assert "1 of 31 images could not be read" in run.err
    assert read_csv(budwood("predict", model, torn, "--csv", "-", code=1).out)[0]["error"]


def test_fast_says_what_it_costs(budwood, model, digits):
    run = budwood("predict", model, digits / "test", "--fast", "--batch-size", 7, "--json")
    assert len(run.records) == 30
    assert "lower precision" in run.err


def test_csv_agrees_with_json(budwood, model, digits, tmp_path):
    file = tmp_path / "answers.csv"
    records = budwood("predict", model, digits / "test", "--csv", file, "--json").records
    rows = read_csv(file.read_text())
    assert [(row["path"], row["label"], float(row["score"])) for row in rows] == [
        (each["path"], each["label"], each["score"]) for each in records
    ]
    assert budwood("predict", model, digits / "test", "--csv", "-").out == file.read_text()


@pytest.mark.parametrize("name", FORMULAS)
def test_csv_holds_no_formulas(budwood, tmp_path, write_pictures, quickly, monkeypatch, name):
    monkeypatch.chdir(write_pictures(tmp_path / "data", {"zero": name}, range(3)))
    budwood("learn", tmp_path / "m", ".", f"--task={name}", *quickly)
    row = read_csv(budwood("predict", "--csv", "-", "--", tmp_path / "m", name).out)[0]
    assert row["label"] == row["task"] == f"'{name}"
    assert row["path"].startswith(f"'{name}")


def test_csv_overwrites_no_input(budwood, model, digits, tmp_path):
    photo = shutil.copy(next(digits.glob("test/one/*.png")), tmp_path / "photo.png")
    manifest = tmp_path / "list.csv"
    manifest.write_text("path\nphoto.png\n")
    before = photo.read_bytes(), manifest.read_bytes()
    assert "end in .csv" in budwood("predict", model, "--csv", photo, digits, code=2).err
    assert "inputs" in budwood("predict", model, manifest, "--csv", manifest, code=2).err
    budwood("predict", tmp_path / "absent", photo, "--csv", manifest, code=1)
    assert (photo.read_bytes(), manifest.read_bytes()) == before


def test_csv_replaces_only_its_own_untouched_file(budwood, model, digits, tmp_path):
    theirs, ours = tmp_path / "labels.csv", tmp_path / "answers.csv"
    theirs.write_text("path,label\na.png,cat\n")
    for _ in range(2):
        budwood("predict", model, digits / "test/one", "--csv", ours)
    ours.write_text(ours.read_text().replace('"one"', '"two"', 1))
    for file in (theirs, ours):
        labels = file.read_text()
        run = budwood("predict", model, digits / "test/one", "--csv", file, code=1)
        assert ("will not be replaced" in run.err, file.read_text()) == (True, labels)


def test_csv_and_json_cannot_share_the_output(budwood, model, digits):
    assert budwood("predict", model, digits, "--csv", "-", "--json", code=2).out == ""


def test_names_are_never_markup_or_control_codes(budwood, model, digits, tmp_path):
    budwood("rename", model, "zero", "[/bold][red]0")
    name = os.fsdecode(b"\x1b[2J\n\xff.png")
    picture = shutil.copy(next(digits.glob("test/zero/*.png")), tmp_path / name)
    for form in (("--top", 3), ("--csv", "-")):
        assert r"\x1b[2J\n\udcff.png" in budwood("predict", model, picture, *form).out
    assert "[/bold][red]0" in budwood("predict", model, picture, "--top", 3).out
    assert budwood("predict", model, picture, "--json").record["path"] == str(picture)
    picture.write_bytes(b"")
    assert "\x1b" not in budwood("predict", model, picture, code=1).err
    assert "\x1b" not in budwood("info", picture, code=1).err
