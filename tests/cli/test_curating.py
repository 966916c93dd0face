"""`suggest`, `audit`, `embed`, `calibrate` and the mending of a model, as commands."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest


def test_suggestions_become_a_manifest_to_fill_in(budwood, model, digits, write_pictures, tmp_path):
    day = write_pictures(tmp_path / "day", ["zero", "brick"], range(40, 52))
    shutil.copytree(day / "brick", day / "again")
    sheet = tmp_path / "labels.csv"
    arguments = "suggest", model, day, digits / "train", "--count", 6, "--csv", sheet
    picks = budwood(*arguments, "--json").records
    names = [pick["path"].rpartition("/")[2] for pick in picks]
    assert len(set(names)) == 6 and all(pick["path"].startswith(str(day)) for pick in picks)
    assert "brick" in names[0] and picks[0]["group"] == 1
    assert "possible new class" in picks[0]["reason"]

    header, *rows = csv.reader(sheet.read_text().splitlines())
    with sheet.open("w", newline="") as file:
        filled = zip(rows, names, strict=True)
        csv.writer(file).writerows([header, *([r[0], n.split("-")[0], *r[2:]] for r, n in filled)])
    assert "will not be replaced" in budwood(*arguments, code=1).err
    update = budwood("learn", model, sheet, "--json").record
    assert (update["images"], update["classes_added"]) == (6, ["brick"])


def test_suggestions_from_an_archive_are_saved_as_files(budwood, model, digits, tmp_path):
    archive = shutil.make_archive(tmp_path / "day", "zip", digits / "test")
    budwood("suggest", model, archive, "--count", 3, "--csv", tmp_path / "labels.csv")
    assert len(budwood("predict", model, tmp_path / "labels.csv", "--json").records) == 3


def test_an_audit_finds_a_wrong_label_that_was_learned_then_a_leak_and_a_copy(
    budwood, digits, quickly, tmp_path
):
    data = shutil.copytree(digits, tmp_path / "data")
    (data / "train/zero/zero-3.png").rename(data / "train/one/zero-3.png")
    shutil.copy(data / "train/two/two-5.png", data / "test/two/leak.png")
    shutil.copy(data / "train/two/two-6.png", data / "train/two/two-copy.png")
    budwood("learn", tmp_path / "model", data, *quickly)
    found = budwood("audit", tmp_path / "model", data, "--json").records
    assert found[0]["path"].endswith("zero-3.png")
    assert (found[0]["label"], found[0]["suggested"]) == ("one", "zero")
    kinds = [each["kind"] for each in found]
    assert kinds == sorted(kinds, key=["label", "leak", "duplicate"].index)
    leak, copy = found[kinds.index("leak")], found[kinds.index("duplicate")]
    assert leak["path"].endswith("leak.png") and leak["twin"].endswith("two-5.png")
    assert copy["path"].endswith("two-copy.png") and copy["twin"].endswith("two-6.png")


def test_an_audit_says_which_classes_are_too_small(budwood, model, write_pictures, tmp_path):
    data = write_pictures(tmp_path / "data", ["zero", "brick"], range(40, 43))
    assert "right labels of 'brick' may look wrong" in budwood("audit", model, data).err


def test_an_audit_that_could_judge_nothing_says_so(budwood, quickly, write_pictures, tmp_path):
    data = write_pictures(tmp_path / "data", ["zero"], range(6))
    budwood("learn", tmp_path / "model", data, *quickly)
    said = budwood("audit", tmp_path / "model", data).err
    assert "No label could be judged" in said and "doubtful" not in said


def test_embed_writes_features_and_replaces_no_data_set(budwood, model, digits, tmp_path):
    out = tmp_path / "features.parquet"
    for _ in range(2):
        done = budwood("embed", model, digits / "test", "--out", out, "--json").record
    table = pq.read_table(out)
    features = np.array(table["features"].to_pylist())
    assert features.shape == (done["images"], done["width"]) and len(features) == 30
    assert len(np.unique(features, axis=0)) == len(set(table["path"].to_pylist())) == 30
    pq.write_table(table.rename_columns(["image", "label"]), out)
    assert "not be replaced" in budwood("embed", model, digits, "--out", out, code=1).err


def test_a_calibrated_model_says_what_goes_to_a_person(budwood, model, digits):
    said = budwood("calibrate", model, digits, "--precision", 0.7).out
    assert "at least 70% of the accepted answers are right, with 95% confidence" in said
    assert ", accepted" in budwood("predict", model, digits / "test").out
    assert '"accepted","stale"' in budwood("predict", model, digits / "test", "--csv", "-").out
    assert "Accepted: " in budwood("evaluate", model, digits).out
    assert "Merged" in budwood("rename", model, "one", "two", "--merge").out
    assert "Promise (stale)" in budwood("info", model).out
    assert "stale" in budwood("predict", model, digits / "test").err


@pytest.mark.parametrize("verb", ["suggest", "audit", "embed", "calibrate", "forget"])
def test_a_bad_image_is_named_and_the_rest_are_finished(budwood, model, digits, tmp_path, verb):
    data = shutil.copytree(digits / "test", tmp_path / "data")
    (data / "one/bad.png").write_bytes(b"no picture")
    arguments = {
        "embed": [data, "--out", tmp_path / "features.parquet"],
        "calibrate": [data, "--precision", 0.7],
        "forget": ["--images", data],
    }
    run = budwood(verb, model, *arguments.get(verb, [data]), "--json", code=1)
    assert "Cannot read" in run.err and "bad.png" in run.out
