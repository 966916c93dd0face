"""A stored model that is wrong under right checksums is refused, and never runs."""

import os
import pickle
import shutil
from contextlib import suppress

import pytest
import torch
from forgery import fields_of, put, seal, tensors_of
from pictures import digits

from budwood import Model, ModelError
from budwood.experts import policy
from budwood.model import repository_of, sharding
from budwood.model.methods import dssae

PROBES = digits("01", 1, skip=100)[0]
DAMAGE = {
    "an extra axis": lambda tensor: tensor[None],
    "a row more": lambda tensor: torch.cat([torch.atleast_1d(tensor), _row(tensor)]),
    "another type": lambda tensor: tensor.to(torch.int16),
}
OTHER_VIEWS = ("layout.", "colour.", "routing.")


def _row(tensor):
    return tensor.new_ones(1, *tensor.shape[1:])


@pytest.fixture(scope="module")
def experts(new_model):
    model = new_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "MOST_ROWS", 8)
        patch.setattr(policy, "VALIDATED", 6)
        model.learn(*digits("01", 6), task="digits", adapter="mask-rkr", epochs=1)
    model.learn(*digits("01", 6), task="signs", adapter="sign-rkr", epochs=1)
    return model.path


@pytest.fixture(scope="module")
def ensemble(new_model):
    model = new_model(image_size=8, method="dssae")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dssae, "BUFFER", 20)
        model.stream(*digits("01", 16))
    return model.path


def forgeries(folder, entry, names=None):
    """Each way to damage each tensor of the entry's file. It is put right again at the end."""
    original, tensors = dict(entry), tensors_of(folder, entry)
    for name in names or tensors:
        for how, damage in DAMAGE.items():
            entry.update(put(folder, tensors | {name: damage(tensors[name])}))
            yield f"{name} with {how}"
    entry.update(put(folder, {"stranger": torch.ones(1)}))
    yield "other tensors"
    entry.update(original)


def accepted(folder, fields, changes, use):
    """The forgeries that were not refused."""
    passed = []
    for change in changes:
        seal(folder, fields)
        # An update that succeeds deletes files that the later forgeries need.
        copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=os.link)
        with suppress(ModelError):
            use(Model(copy))
            passed.append(change)
        shutil.rmtree(copy)
    return passed


def test_every_tensor_of_an_expert_is_checked(experts, tmp_path):
    folder = shutil.copytree(experts, tmp_path / "model")
    fields = fields_of(folder)
    expert = fields["contents"]["experts"][1]
    entries = [*expert["inference"].values(), *expert["learning"].values(), *expert["ledger"]]
    entries.append(fields["contents"]["shared"]["base"])

    def use(model):
        for task in ("digits", "signs"):
            model.predict(PROBES, task=task)
        model.forget("0", task="signs")

    def names(entry):
        """One view stands for the others, which have the same schema."""
        return [name for name in tensors_of(folder, entry) if not name.startswith(OTHER_VIEWS)]

    changes = (change for entry in entries for change in forgeries(folder, entry, names(entry)))
    of_any_number = ["knots with a row more", "digests with a row more"]  # those that have no mark
    assert accepted(folder, fields, changes, use) == of_any_number
    assert accepted(folder, fields, ["nothing"], use) == ["nothing"]


def test_every_tensor_of_a_dssae_checkpoint_is_checked(ensemble, tmp_path):
    folder = shutil.copytree(ensemble, tmp_path / "model")
    fields = fields_of(folder)
    entry = fields["contents"]["shared"]["checkpoint"]
    names = [n for n in tensors_of(folder, entry) if "adam" not in n or "head.weight" in n]
    assert {"buffer.pixels", "adam.classifier.head.weight.exp_avg"} < set(names)

    def use(model):
        model.rename("0", "zero")

    assert accepted(folder, fields, forgeries(folder, entry, names), use) == []
    assert accepted(folder, fields, ["nothing"], use) == ["nothing"]


def test_sums_that_no_images_could_give_are_refused(experts, tmp_path):
    folder = shutil.copytree(experts, tmp_path / "model")
    fields = fields_of(folder)
    entry = fields["contents"]["experts"][0]["learning"]["folded"]
    sums = tensors_of(folder, entry)
    entry.update(put(folder, sums | {"final.scatter": -sums["final.scatter"] - 1e3}))
    seal(folder, fields)
    with pytest.raises(ModelError, match="sums are impossible"):
        Model(folder).learn(*digits("2", 6), task="digits")


def test_patch_filters_are_checked(tmp_path):
    filters = {"filters": torch.ones(2**16, 3, 5, 5, dtype=torch.uint8), "bias": torch.ones(1)}
    entry = put(tmp_path, filters)
    backbone = {"name": "patches", "fingerprint": entry["sha256"]}
    fields = {"format": 1, "revision": 1, "summary": "", "method": "experts", "image_size": 8}
    seal(tmp_path, fields | {"backbone": backbone, "contents": {"shared": {"patches": entry}}})
    with pytest.raises(ModelError, match="'filters' has the wrong type or shape"):
        Model(tmp_path).learn(*digits("01", 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields, _: fields.update(backbone=None), "does not go with"),
        (lambda fields, _: fields.update(method="dssae"), "does not go with"),
        (lambda fields, _: fields["backbone"].update(name="patches"), "lacks .*patches"),
        (lambda fields, _: fields["contents"]["shared"].clear(), "lacks .*base"),
        (lambda _, expert: expert.update(name="signs"), "one name"),
        (lambda _, expert: expert.update(adapter="lora"), "files of its kind"),
        (lambda _, expert: expert["inference"].pop("adapter"), "files of its kind"),
        (lambda _, expert: expert["learning"].pop("rows.0"), "files of its kind"),
        (lambda _, expert: expert["views"].append("smell"), "cannot have"),
        (lambda _, expert: expert["views"].append("cnn"), "cannot have"),
        (lambda _, expert: expert["views"].remove("final"), "cannot have"),
        (lambda _, expert: expert["classes"].update(more=1), "not those of its classes"),
        (
            lambda _, e: e.update(classes={**e["classes"], "more": 1}, accuracies=[]),
            "type or shape",
        ),
        (lambda _, expert: expert["classes"].update({"0": 2**63}), "cannot be packed"),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(experts, tmp_path, change, message):
    model = Model(folder := shutil.copytree(experts, tmp_path / "model"))
    fields = fields_of(folder)
    change(fields, fields["contents"]["experts"][0])
    seal(folder, fields)
    with pytest.raises(ModelError, match=message):
        model.predict(PROBES)
        model.pack(tmp_path / "task", task="digits")


@pytest.mark.parametrize("part", ["revisions", "tensors"])
def test_a_linked_folder_is_never_pruned(experts, tmp_path, part):
    folder = shutil.copytree(experts, tmp_path / "model")
    (folder / part).symlink_to((folder / part).rename(tmp_path / "elsewhere"))
    (mine := tmp_path / "elsewhere" / "2024.json").write_text("mine")
    assert Model(folder).predict(PROBES)
    with pytest.raises(ModelError, match="is a link"):
        Model(folder).undo()
    assert mine.exists()


def test_a_leftover_link_is_not_written_through(experts, tmp_path):
    folder = shutil.copytree(experts, tmp_path / "model")
    (mine := tmp_path / "thesis.txt").write_text("mine")
    (folder / "manifest.json.unfinished").symlink_to(mine)
    Model(folder).forget(task="signs")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("kind", ["experts", "ensemble"])
def test_checked_files_still_travel_to_a_worker(kind, request):
    portable = sharding.portable(*repository_of(Model(request.getfixturevalue(kind))).read())
    assert not any(expert.learning for expert in portable.contents.experts)
    method, _ = sharding.restored(pickle.loads(pickle.dumps(portable)))
    assert method.contents().experts
