import shutil
from dataclasses import fields

import pytest
import torch

from budwood.results import Update


def test_json_is_the_update_field_for_field(budwood, tmp_path, digits, quickly):
    update = budwood("learn", tmp_path / "m", digits, *quickly, "--json").record
    assert list(update) == [field.name for field in fields(Update)]
    assert (update["revision"], update["grew"], update["images"]) == (1, True, 90)
    assert sorted(update["classes_added"]) == ["one", "two", "zero"]


def test_summary_says_what_changed_and_how_well(budwood, tmp_path, digits, quickly):
    update = budwood("learn", tmp_path / "twin", digits, *quickly, "--json").record
    run = budwood("learn", tmp_path / "m", digits, *quickly)
    assert "Learned 90 new images" in run.out
    assert "Added 3 classes" in run.out
    assert update["events"][0]["reason"] in run.out
    assert f"{update['holdout_accuracy']:.1%}" in run.out
    assert "Checking images" in run.err
    assert "\x1b" not in run.err


def test_summary_names_the_weakest_classes(budwood, tmp_path, write_pictures, quickly):
    data = write_pictures(tmp_path / "data", ["zero"], range(40))
    write_pictures(data, {"one": "some ones"}, range(0, 80, 2))
    write_pictures(data, {"one": "other ones"}, range(1, 80, 2))
    summary = budwood("learn", tmp_path / "m", data, *quickly).out
    assert summary.split("Weakest classes: ")[1].startswith(("some ones", "other ones"))


def test_learning_again_changes_nothing(budwood, model, digits):
    summary = budwood("learn", model, digits).out
    assert "unchanged, at revision 1" in summary
    assert "90 images learned before" in summary


def test_a_correction_is_reported(budwood, model, tmp_path, write_pictures):
    data = write_pictures(tmp_path / "data", {"zero": "one"}, [0])
    assert "Corrected the label of 1 image." in budwood("learn", model, data).out


def test_one_image_a_class_has_no_held_out_accuracy(budwood, tmp_path, write_pictures, quickly):
    data = write_pictures(tmp_path / "data", ["zero", "one"], [0])
    assert "accuracy is unavailable" in budwood("learn", tmp_path / "m", data, *quickly).out


def test_a_second_task_leaves_the_first_alone(budwood, model, digits, tmp_path, write_pictures):
    ask = "predict", model, digits / "test", "--task", "digits", "--json"
    before = budwood(*ask).records
    data = write_pictures(tmp_path / "data", ["brick", "grass"])
    budwood("learn", model, data, "--task", "textures", "--adapter", "sign-rkr", "--epochs", 1)
    shutil.rmtree(data)
    assert budwood(*ask).records == before
    experts = budwood("info", model, "--json").record["experts"]
    assert [expert["adapter"] for expert in experts] == ["head", "sign-rkr"]


def test_rank_sets_the_adapters_size(budwood, model, digits):
    for rank in (1, 8):
        adapter = "--adapter", "rkr", "--rank", rank, "--epochs", 1
        budwood("learn", model, digits / "test", "--task", f"rank {rank}", *adapter)
    _, small, large = budwood("info", model, "--json").record["experts"]
    assert 0 < small["adapter_bytes"] < large["adapter_bytes"]


def test_refit_starts_from_the_images_given(budwood, model, digits):
    budwood("learn", model, digits, "--split", "test", "--refit", "--force", "--adapter", "head")
    assert budwood("info", model, "--json").record["experts"][0]["images"] == 30


def test_a_bad_image_is_refused_unless_skipped(budwood, model, tmp_path, write_pictures):
    data = write_pictures(tmp_path / "data", ["three"])
    (data / "three" / "torn.png").write_bytes(b"\x89PNG")
    refusal = budwood("learn", model, data, "--json", code=1)
    assert "torn.png" in refusal.err
    assert refusal.out == ""
    update = budwood("learn", model, data, "--skip-bad", "--json").record
    assert (update["revision"], update["images"], update["skipped"]) == (2, 20, 1)


@pytest.mark.parametrize("command", ["learn", "stream", "evaluate"])
def test_options_name_a_manifests_columns(budwood, model, digits, tmp_path, command):
    rows = [f"{path.parent.name}|{path}" for path in sorted(digits.glob("test/*/*.png"))]
    manifest = tmp_path / "list.csv"
    manifest.write_text("\n".join(["answer|scan", *rows]))
    budwood(command, model, manifest, code=1)
    columns = "--path-column", "scan", "--label-column", "answer", "--separator", "|"
    assert budwood(command, model, manifest, *columns, "--json").record["images"] == 30


def test_another_image_size_is_refused(budwood, model, digits):
    assert "32" in budwood("learn", model, digits, "--image-size", 64, code=1).err


def test_device_and_threads_reach_torch(budwood, model, digits):
    threads = torch.get_num_threads() + 1
    refusal = budwood("learn", model, digits, "--device", "abacus", "--threads", threads, code=1)
    assert "no device 'abacus'" in refusal.err
    assert torch.get_num_threads() == threads
