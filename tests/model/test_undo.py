"""`undo` gives up a revision only for one that it has verified."""

import pytest
from pictures import digits, snapshot

from budwood import Model, ModelError
from budwood.store import Folder

PROBES = digits("012", 2, skip=100)[0]


@pytest.fixture
def model(new_model):
    """Three revisions, with the `answers` of each."""
    model = new_model()
    model.answers = {}
    for classes in ("01", "2", "3"):
        revision = model.learn(*digits(classes, 5)).revision
        model.answers[revision] = model.predict(PROBES)
    return model


def own_file(model, revision, path="inference/heads"):
    folder = Folder(model.path)
    manifest = [*folder.past(3), folder.current()][revision - 1]
    return folder.tensors / manifest.contents.experts[0].files()[path].name


def refuses(model, message, **options):
    before = snapshot(model.path)
    with pytest.raises(ModelError, match=message):
        model.undo(**options)
    assert snapshot(model.path) == before


@pytest.mark.parametrize("path", ["inference/heads", "learning/rows.0", "ledger/0"])
@pytest.mark.parametrize("is_lost", [True, False])
def test_a_whole_revision_is_not_given_up_for_a_damaged_one(model, path, is_lost):
    file = own_file(model, 2, path)
    file.unlink() if is_lost else file.write_bytes(bytes(file.stat().st_size))
    refuses(model, f"Nothing was undone.*{file.name}")
    assert Model(model.path).predict(PROBES) == model.answers[3]


@pytest.mark.parametrize("newest_whole", [2, 1])
@pytest.mark.parametrize("damage", ["lost", "garbled", "tensors"])
def test_a_damaged_model_goes_back_to_its_newest_whole_revision(model, damage, newest_whole):
    head, manifest = own_file(model, 3), model.path / "manifest.json"
    if newest_whole == 1:
        own_file(model, 2).unlink()
    if damage == "garbled":
        manifest.write_text("{")
    else:
        (manifest if damage == "lost" else head).unlink()
    assert model.undo() == newest_whole
    assert Model(model.path).predict(PROBES) == model.answers[newest_whole]
    assert model.learn(*digits("4", 5)).revision == newest_whole + 1
    assert model.info(verify=True).revision == newest_whole + 1


def test_with_no_whole_revision_nothing_is_touched(model):
    for revision in (1, 2):
        own_file(model, revision).unlink()
    (model.path / "manifest.json").unlink()
    refuses(model, "Nothing was undone")


def test_without_its_manifest_a_model_is_not_started_again(model):
    (model.path / "manifest.json").unlink()
    for verb in (model.info, lambda: model.learn(*digits("4", 2))):
        with pytest.raises(ModelError, match="`undo` restores"):
            verb()


def test_a_newer_format_is_not_taken_for_damage(model):
    (model.path / "manifest.json").write_text('{"format": 99}')
    refuses(model, "Install a newer one")


def test_a_checksum_spares_another_writers_revision(model):
    *_, stale, current = model.info().revisions
    refuses(model, "has changed since", checksum=stale.checksum)
    assert model.undo(checksum=current.checksum) == 2
