import shutil

import numpy as np
import pytest
from pictures import digits, scores

from budwood import Model, ModelError
from budwood.store.revisions import KEPT_REVISIONS

PROBES = digits("012", 3, skip=100)[0]


@pytest.fixture
def model(new_model):
    model = new_model()
    model.learn(*digits("012", 10), task="digits")
    return model


def test_rename_moves_no_score_and_keeps_the_hashes(model):
    before = scores(model, PROBES)
    assert model.rename("2", "two") == 2
    assert np.array_equal(scores(model, PROBES), before)
    assert model.learn(digits("2", 10)[0], ["two"] * 10).already_learned == 10
    with pytest.raises(ModelError, match="has a class '1' already"):
        model.rename("0", "1")


def test_a_forgotten_class_is_never_predicted_and_can_be_learned_again(model):
    model.forget("1")
    assert {c.label for p in model.predict(PROBES) for c in p.top} == {"0", "2"}
    update = model.learn(*digits("012", 10))
    assert (update.images, update.already_learned, update.classes_added) == (10, 20, ["1"])


def test_a_model_with_no_task_left_refuses_to_predict_but_learns(model):
    model.forget(task="digits")
    with pytest.raises(ModelError, match="empty"):
        model.predict(PROBES)
    assert model.learn(*digits("01", 5)).grew


def test_undo_restores_the_previous_answers(model):
    before = scores(model, PROBES)
    model.learn(*digits("34", 10), task="digits")
    model.forget("0")
    assert [model.undo(), model.undo()] == [2, 1]
    assert np.array_equal(scores(model, PROBES), before)
    assert model.undo() == 0
    with pytest.raises(ModelError, match=r"no model.*`redo`"):
        model.undo()


def test_old_revisions_and_their_files_are_pruned(model):
    first = {path.name for path in model.path.glob("tensors/*")}
    for skip in range(10, 10 + KEPT_REVISIONS):
        model.learn(*digits("0", 1, skip))
    assert [r.revision for r in model.info().revisions] == list(range(2, KEPT_REVISIONS + 2))
    assert first - {path.name for path in model.path.glob("tensors/*")}
    for _ in range(KEPT_REVISIONS - 1):
        model.undo()
    assert model.learn(*digits("0", 12)).images == 1


def test_a_reader_follows_another_writer_and_a_copy_answers_alike(model, tmp_path):
    model.predict(PROBES)
    Model(model.path).rename("0", "zero")
    assert {c.label for c in model.predict(PROBES[0])[0].top} == {"zero", "1", "2"}
    copy = shutil.copytree(model.path, tmp_path / "copy")
    assert np.array_equal(scores(Model(copy), PROBES), scores(model, PROBES))


def test_renaming_a_class_to_itself_is_refused(new_model):
    model = new_model()
    model.learn(*digits("01", 3))
    with pytest.raises(ModelError, match="has a class '0' already"):
        model.rename("0", "0")


def test_an_undone_mask_rkr_base_stays_undone(new_model):
    model, probe = new_model(), digits("0", 1)[0]
    model.learn(*digits("01", 5), task="plain")
    model.learn(*digits("23", 5), task="masked", adapter="mask-rkr", epochs=1)
    fresh = Model(model.path)
    fresh.predict(probe)  # loads both experts, with the base
    fresh.undo()
    fresh.learn(*digits("4", 5), task="plain")
    assert fresh.info().shared_bytes == 0
