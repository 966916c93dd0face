"""`undo` and `redo` give up a revision only for one that they have verified."""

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


def test_every_lesson_can_be_undone_and_redone(model):
    folder, revisions = Folder(model.path), model.info().revisions
    assert [model.undo() for _ in range(3)] == [2, 1, 0]
    with pytest.raises(ModelError, match=r"no model.*`redo`"):
        model.predict(PROBES)
    assert [each.checksum for each in folder.undone()] == [each.checksum for each in revisions]
    for revision in (1, 2, 3):
        assert folder.redo().revision == revision
        assert model.predict(PROBES) == model.answers[revision]
    assert model.info(verify=True).revisions == revisions
    with pytest.raises(ModelError, match="nothing to redo"):
        folder.redo()


def test_only_a_change_ends_what_can_be_redone(model):
    folder, head = Folder(model.path), own_file(model, 3)
    model.undo()
    assert model.learn(*digits("2", 5)).images == 0
    with pytest.raises(ModelError, match="no class"):
        model.forget("misspelt")
    assert [each.revision for each in folder.undone()] == [3]
    model.rename("0", "zero")
    assert not folder.undone() and not head.exists()


def test_after_its_first_lesson_is_undone_a_model_can_start_otherwise(new_model):
    model = new_model()
    model.learn(*digits("01", 2), keep=2)
    model.undo()
    again = Model(model.path, backbone="patches", image_size=8)
    assert again.learn(*digits("23", 2)).revision == 1
    assert not has_pictures(model)


def test_redo_refuses_a_damaged_revision_or_another_than_was_meant(model):
    folder, head, (*_, second, third) = (
        Folder(model.path),
        own_file(model, 3),
        model.info().revisions,
    )
    assert [model.undo(), model.undo()] == [2, 1]
    with pytest.raises(ModelError, match="has changed since"):
        folder.redo(third.checksum)
    assert folder.redo(second.checksum).revision == 2
    head.unlink()
    with pytest.raises(ModelError, match=f"Nothing was redone.*{head.name}"):
        folder.redo()
    assert model.predict(PROBES) == model.answers[2]


def has_pictures(model):
    return any(b"JFIF" in content for content in snapshot(model.path).values())


@pytest.mark.parametrize(
    "purge",
    [
        lambda model: model.forget(images=digits("2", 2)[0]),
        lambda model: model.forget("2"),
        lambda model: model.learn(*digits("0", 1), keep=0),
        lambda model: model.stream(*digits("0", 1), keep=0),
    ],
)
def test_an_undone_lessons_pictures_are_purged_even_if_nothing_else_changes(new_model, purge):
    model = new_model()
    model.learn(*digits("01", 2))
    model.learn(*digits("2", 2), keep=2)
    model.undo()
    assert has_pictures(model)
    purge(model)
    assert not has_pictures(model)
    Folder(model.path).redo()
    assert model.info(verify=True).classes == ["0", "1", "2"]
