"""A later format adds fields and files, and only a revision that uses them carries its number."""

import json
import re
from typing import Annotated

import format_one
import pytest
from forgery import fields_of, seal
from pictures import digits

from budwood import Model, ModelError
from budwood.store import Contents, ExpertRecord, Folder, Manifest
from budwood.store.records import Since


class LaterExpert(ExpertRecord, frozen=True):
    colour: Annotated[str | None, Since(2)] = None


class LaterContents(Contents, frozen=True):
    experts: list[LaterExpert] = []


class Later(Manifest, frozen=True):
    contents: LaterContents
    patience: Annotated[int, Since(2)] = 3


def read(folder):
    return Later.from_bytes((folder / "manifest.json").read_bytes(), folder, folder / "tensors")


@pytest.fixture
def old(tmp_path):
    format_one.write_patches(tmp_path)
    return tmp_path


def test_an_old_manifest_gains_the_defaults_and_keeps_its_format_and_checksum(old):
    manifest, stored = read(old), json.loads((old / "manifest.json").read_text())
    assert (manifest.patience, manifest.contents.experts[0].colour) == (3, None)
    assert (manifest.format, manifest.checksum) == (1, stored["checksum"])
    assert json.loads(manifest.to_bytes()) == stored


@pytest.mark.parametrize("field", ["patience", "colour"])
def test_a_revision_that_uses_a_new_field_carries_the_new_number(old, field):
    fields = fields_of(old)
    fields |= {"patience": 0} if field == "patience" else {}
    fields["contents"]["experts"][0] |= {"colour": "red"} if field == "colour" else {}
    seal(old, fields)
    with pytest.raises(ModelError, match="has format 1, but needs format 2"):
        read(old)
    seal(old, fields | {"format": 2})
    assert read(old).to_json() == fields | {"format": 2}


def test_so_does_a_revision_or_task_file_that_uses_a_new_role(old, tmp_path_factory):
    def formats():
        model.pack(file, task=model.info().experts[-1].name)
        return model.info().format, int(re.search(rb'format\\": (\d)', file.read_bytes())[1])

    model, file = Model(old), tmp_path_factory.mktemp("packed") / "task"
    assert formats() == (1, 1)
    model.learn(*digits("01", 3))
    assert formats() == (2, 2)
    model.undo()
    assert formats() == (1, 1)


def test_an_update_neither_reads_nor_writes_the_files_that_it_leaves_alone(new_model):
    model = new_model()
    model.learn(*digits("01", 6), task="idle")
    model.learn(*digits("23", 70), task="busy", adapter="sign-rkr", epochs=1)
    folder = Folder(model.path)
    idle, busy = folder.current().contents.experts
    for file in (*idle.learning.values(), *idle.ledger):
        (folder.tensors / file.name).unlink()
    kept = [folder.tensors / busy.files()[p].name for p in ("inference/adapter", "learning/rows.0")]
    before = [path.stat().st_mtime_ns for path in kept]
    assert Model(model.path).learn(*digits("23", 2, skip=70), task="busy").images == 4
    assert [path.stat().st_mtime_ns for path in kept] == before
