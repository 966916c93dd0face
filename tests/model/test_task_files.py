import json
import shutil
import struct
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import digits, scores, snapshot, textures
from safetensors.torch import save_file

from budwood import BackboneError, BudwoodError, Model, ModelError
from budwood.adapters import ADAPTERS
from budwood.store.task_file import KEY, TaskFile

NUMBERS = count()
PROBES = digits("012", 3, skip=100)[0] + textures(count=1, skip=100)[0]


def packed(model, task="digits", **options):
    path = model.path.with_name(f"{next(NUMBERS)}.safetensors")
    model.pack(path, task=task, **options)
    return path


@pytest.fixture(scope="module")
def donor(new_model):
    model = new_model()
    model.learn(*digits("012", 15), task="digits", adapter="sign-rkr", epochs=1)
    return model


@pytest.fixture
def host(new_model):
    model = new_model()
    model.learn(*textures(count=10), task="textures")
    return model


def refuses(model, file, message, error=ModelError):
    before = snapshot(model.path)
    with pytest.raises(error, match=message):
        model.add(file)
    assert snapshot(model.path) == before


@pytest.mark.parametrize("family", ["vit", "resnet"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_added_task_gives_identical_answers(new_model, family, adapter):
    donor, host = new_model(family), new_model(family)
    donor.learn(*digits("012", 8), task="digits", adapter=adapter, epochs=3)
    host.learn(*textures(count=4), task="textures")
    own = host.predict(PROBES, task="textures")
    assert host.add(packed(donor)) == 2
    assert host.predict(PROBES, task="digits") == donor.predict(PROBES)
    assert host.predict(PROBES, task="textures") == own


def test_a_model_rebuilt_from_its_task_files_routes_the_same(new_model):
    model, copy = new_model(), new_model()
    model.learn(*digits("012", 8), task="digits", adapter="mask-rkr", epochs=3)
    model.learn(*textures(count=8), task="textures", adapter="mask-rkr", epochs=3)
    for task in ("digits", "textures"):
        copy.add(packed(model, task))
    assert copy.predict(PROBES) == model.predict(PROBES)
    assert {p.task for p in copy.predict(PROBES)} == {"digits", "textures"}


def test_ten_classes_on_dinov2_small_fit_in_500_kb(new_model):
    model = new_model("facebook/dinov2-small", image_size=28)
    # 130 images give the density its full rank. The image size has no say in the file's.
    model.learn(*digits("0123456789", 13), task="digits", adapter="sign-rkr", epochs=1)
    file = packed(model)
    assert len(TaskFile.read(file).parts["inference/descriptor"]["axes"]) == 32
    assert file.stat().st_size <= 500_000


def test_with_its_sums_a_task_learns_on_as_if_it_had_never_left(new_model, host):
    model = new_model()
    model.learn(*digits("012", 15), task="digits", adapter="sign-rkr", epochs=1)
    host.add(packed(model, with_sums=True))
    for each in (model, host):
        update = each.learn(*digits("23", 15), task="digits")
        assert (update.images, update.already_learned) == (15, 15)
    assert host.predict(PROBES, task="digits") == model.predict(PROBES)


def test_without_its_sums_a_task_refuses_to_learn(donor, host):
    host.add(packed(donor))
    before = snapshot(host.path)
    for verb in (host.learn, host.stream):
        with pytest.raises(ModelError, match="without its sums"):
            verb(*digits("03", 5, skip=20), task="digits")
    with pytest.raises(ModelError, match="none to pack"):
        packed(host, with_sums=True)
    assert snapshot(host.path) == before
    host.learn(*digits("0123", 15), task="digits", refit=True)
    assert host.learn(*digits("4", 5), task="digits").classes_added == ["4"]


@pytest.mark.parametrize(
    ("verb", "options"), [("learn", {}), ("learn", {"refit": True}), ("stream", {})]
)
def test_unnamed_images_never_go_to_a_task_without_sums(donor, new_model, verb, options):
    model = new_model()
    model.add(packed(donor))
    assert getattr(model, verb)(*digits("0123", 8, skip=20), **options).expert == "expert-1"
    assert model.predict(PROBES, task="digits") == donor.predict(PROBES)


def test_without_its_sums_a_task_still_renames_and_forgets(donor, host):
    host.add(packed(donor), task="figures")
    host.rename("2", "two")
    host.forget("1")
    kept = scores(donor, PROBES)[:, [0, 2]]
    expected = kept / kept.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(scores(host, PROBES, task="figures"), expected, atol=1e-5)
    assert host.evaluate(digits("2", 5)[0], ["two"] * 5).images == 5
    host.forget(task="figures")
    assert [expert.name for expert in host.info().experts] == ["textures"]


def test_patch_filters_travel_and_others_are_refused(new_model, host):
    donor, copy = new_model("patches", 8), new_model(None, None)
    donor.learn(*digits("01", 3), task="digits")
    copy.add(file := packed(donor))
    copy.add(file, task="again")
    assert copy.predict(PROBES, task="digits") == donor.predict(PROBES)
    refuses(host, file, "made on the backbone patches", BackboneError)
    other = TaskFile.read(file)
    other.parts["shared/patches"]["filters"].neg_()
    file.write_bytes(other.to_bytes())
    refuses(copy, file, "another set of patch filters")


def test_another_base_is_refused(new_model):
    donor, host = new_model(), new_model()
    donor.learn(*digits("01", 5), task="digits", adapter="mask-rkr", epochs=3)
    host.learn(*textures(count=5), task="textures", adapter="mask-rkr", epochs=3)
    refuses(host, packed(donor), "another mask-rkr base")


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("backbone", "size", "message"), [("dinov2", 32, "other weights"), ("vit", 24, "32 px")]
)
def test_another_backbone_or_size_is_refused(new_model, donor, backbone, size, message, exists):
    host = new_model(backbone, size)
    if exists:
        host.learn(*textures(count=2))
    refuses(host, packed(donor), message, BudwoodError)
    assert host.path.exists() == exists


def test_a_task_file_holds_no_local_path(donor, backbones, tmp_path):
    file = packed(donor, with_sums=True)
    assert backbones["vit"].parent.name.encode() not in file.read_bytes()
    with pytest.raises(BackboneError, match=r"local folder.*--backbone"):
        Model(tmp_path / "model").add(file)


@pytest.mark.parametrize(("own", "kept"), [(None, 0), (0, 0), (1, 2), (5, 4)])
def test_adding_leaves_the_limit_on_pictures_as_it_is(new_model, own, kept):
    donor, host = new_model(), new_model()
    donor.learn(*digits("01", 3), task="digits", keep=2)
    if own is not None:
        host.learn(*textures(count=2), task="textures", keep=own)
    host.add(packed(donor, with_pictures=True))
    assert (host.info().keep, host.info().experts[-1].kept) == (own or 0, kept)
    assert any(b"JFIF" in content for content in snapshot(host.path).values()) == bool(kept)


def test_a_task_without_its_sums_hands_on_which_images_it_was_taught(donor, new_model):
    model = new_model()
    model.add(packed(donor))
    model.forget("2")
    assert not model.info().experts[0].can_learn
    lessons = TaskFile.read(packed(model)).parts["learning/marks"]
    assert len(lessons["digests"]) == 45
    torch.testing.assert_close(lessons, TaskFile.read(packed(donor)).parts["learning/marks"])


def test_a_name_clash_is_refused(donor):
    refuses(donor, packed(donor), "has a task 'digits' already")


def test_pack_repeats_itself_and_replaces_only_a_task_file(donor, tmp_path):
    donor.pack(file := packed(donor, with_sums=True), task="digits")
    assert file.read_bytes() == packed(donor).read_bytes()
    (photo := tmp_path / "photo.jpg").write_bytes(b"precious")
    with pytest.raises(ModelError, match="will not be replaced"):
        donor.pack(photo, task="digits")
    assert photo.read_bytes() == b"precious"
    with pytest.raises(ModelError, match="Cannot write"):
        donor.pack(tmp_path / "absent" / "file", task="digits")


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_is_refused(donor, place, cut):
    file = packed(donor)
    content = bytearray(file.read_bytes())
    at = int(place**3 * len(content))  # mostly in the header
    content[at] ^= 1
    file.write_bytes(content[:at] if cut else content)
    refuses(donor, file, "damaged|no task file")


@pytest.mark.parametrize("shape", [[2**20, 2**20], [0, 2**62], [0, 2**63]])
def test_huge_shapes_are_refused(donor, tmp_path, shape):
    tensor = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    metadata = {KEY: json.dumps({"format": 1, "checksum": ""})}
    header = json.dumps({"__metadata__": metadata, "inference/head/weights": tensor}).encode()
    (file := tmp_path / "huge").write_bytes(struct.pack("<Q", len(header)) + header)
    refuses(donor, file, "damaged")


def test_other_files_are_refused(donor, tmp_path):
    file = tmp_path / "file"
    refuses(donor, file, "There is no task file")
    torch.save({"weights": torch.ones(1)}, file)
    refuses(donor, file, "no task file")
    save_file({"weights": torch.ones(1)}, file)
    refuses(donor, file, "holds tensors, but is no task file")
    save_file({}, file, {KEY: '{"format": 99}'})
    refuses(donor, file, "Install a newer one")


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        ("inference/heads", "bias", lambda t: t * torch.nan, "not finite"),
        ("inference/adapter", "floats", lambda t: t + torch.inf, "not finite"),
        ("inference/adapter", "floats", lambda t: t + 1e30, "answers are not finite"),
        ("inference/adapter", "rank", lambda t: t + 2**30, "does not fit"),
        ("inference/heads", "final.weights", lambda t: t[:, :2].contiguous(), "type or shape"),
        ("inference/heads", "final.weights", lambda t: t.double(), "type or shape"),
        ("inference/descriptor", "axes", lambda t: t.new_empty(0, 2**40), "type or shape"),
        ("inference/descriptor", "scale", lambda t: -t, "out of range"),
        ("learning/rows.0", "final.steps", lambda t: t + 1e30, "no head can be solved"),
        ("learning/rows.0", "targets", lambda t: t * 0, "do not count"),
        ("learning/rows.0", "changed", lambda t: t + 128, "is not there"),
        ("ledger/0", "targets", lambda t: t + 3, "names a class"),
        ("ledger/0", "digests", lambda t: t[1:], "type or shape"),
    ],
)
def test_bad_tensors_under_a_good_checksum_are_refused(donor, host, part, name, change, message):
    task = TaskFile.read(file := packed(donor, with_sums=True))
    task.parts[part][name] = change(task.parts[part][name])
    file.write_bytes(task.to_bytes())
    refuses(host, file, message)


def test_no_part_or_tensor_may_be_missing(donor, host):
    task = TaskFile.read(file := packed(donor, with_sums=True))
    for part in task.parts:
        for gone in [*([name] for name in task.parts[part]), task.parts[part]]:
            if part in ("learning/marks", "inference/settings") and gone is task.parts[part]:
                continue  # Older files have none.
            rest = {name: tensor for name, tensor in task.parts[part].items() if name not in gone}
            file.write_bytes(replace(task, parts={**task.parts, part: rest}).to_bytes())
            refuses(host, file, "damaged")


@pytest.mark.parametrize(
    "fields",
    [{"name": "a\x1b[2J"}, {"classes": {" 0": 15, "1": 15, "2": 15}}, {"image_size": 10**6}],
)
def test_a_bad_header_under_a_good_checksum_is_refused(donor, host, fields):
    task = TaskFile.read(file := packed(donor))
    file.write_bytes(replace(task, header=task.header.model_copy(update=fields)).to_bytes())
    refuses(host, file, "damaged")


def test_adding_follows_a_backbone_that_has_moved(donor, backbones, tmp_path):
    first = shutil.copytree(backbones["vit"], tmp_path / "first")
    Model(tmp_path / "model", backbone=first).add(packed(donor))
    second = first.rename(tmp_path / "second")
    Model(tmp_path / "model", backbone=second).add(packed(donor), task="again")
    assert Model(tmp_path / "model").predict(PROBES, task="digits") == donor.predict(PROBES)
