"""A record of better and worse, and two people's work added up."""

import numpy as np
import pytest
from pictures import digits, joined, scores, snapshot

from budwood import BudwoodError, Model, ModelError
from budwood.store import Folder

PROBES = digits("012", 5, skip=100)[0]
TEST = digits("012", 15, skip=60)


@pytest.fixture
def model(new_model):
    model = new_model("resnet")
    model.learn(*digits("012", 20), task="digits", adapter="head")
    return model


def mislabel(model):
    return model.learn(digits("1", 30, skip=20)[0], ["0"] * 30, task="digits")


def test_a_lesson_says_what_it_made_worse_and_which_pictures_look_wrong(model):
    assert model.learn(*digits("012", 3, skip=120), task="digits").worse == []
    update = mislabel(model)
    assert update.worse and all(each.after < each.before for each in update.worse)
    assert {each.label for each in update.worse} >= {"0", "1"}
    assert "labelled '0' for '1': 'image " in " ".join(update.notes)


def test_each_later_revision_is_scored_on_the_pinned_images(model):
    first = model.evaluate(*TEST, pin=True)
    update = mislabel(model)
    second = model.evaluate(*TEST)
    model.rename("2", "two")
    pinned = [each.pinned_accuracy for each in Model(model.path).history()]
    assert pinned == [None, first.accuracy, second.accuracy, second.accuracy]
    assert second.accuracy < first.accuracy == model.evaluate(*TEST, revision=2).accuracy
    assert {each.label: each.after for each in update.worse}["1"] == second.per_class["1"].accuracy
    assert all(each.time and each.holdout_accuracy for each in model.history())
    with pytest.raises(ModelError, match="keeps revisions 1 to 4"):
        model.evaluate(*TEST, revision=5)


def test_the_report_of_an_earlier_revision_names_it_and_plots_them_all(model, tmp_path):
    mislabel(model)
    model.evaluate(*digits("0", 2, skip=60), revision=1, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("revision 1 " in page, page.count("<title>Held out")) == (True, 2)


def test_pinned_images_that_are_taught_no_longer_count_and_all_can_be_dropped(model):
    model.evaluate(*TEST, pin=True)
    model.stream(*TEST, task="digits")
    assert model.history()[-1].pinned_accuracy is None
    assert model.forget(pinned=True) == 4
    with pytest.raises(ModelError, match="no pinned"):
        model.forget(pinned=True)


def test_what_is_forgotten_leaves_the_pinned_images_of_every_revision(model):
    model.evaluate(*TEST, pin=True)
    model.forget("2")
    model.forget(images=TEST[0][:3])
    assert [model.undo(), model.undo()] == [3, 2]
    assert Folder(model.path).current().pinned.labels == ["0"] * 12 + ["1"] * 15


def test_the_pinned_images_are_asked_of_the_task_that_was_named(model):
    images, labels = digits("012", 20)
    model.learn(images, [f"not {label}" for label in labels], task="others", adapter="head")
    others = TEST[0], [f"not {label}" for label in TEST[1]]
    accuracy = model.evaluate(*others, task="others", pin=True).accuracy
    assert model.history()[-1].pinned_accuracy == accuracy > 0.8


def test_a_task_that_joins_another_equals_having_taught_both(model, new_model, tmp_path):
    theirs = joined(digits("23", 15, skip=15), digits("4", 10))  # Five of the twos are ours too.
    friend, both = new_model("resnet"), new_model("resnet")
    friend.learn(*theirs, task="theirs", adapter="head")
    friend.pack(tmp_path / "task", task="theirs", with_sums=True)
    both.learn(*joined(digits("012", 20), theirs), adapter="head")

    model.add(tmp_path / "task", into="digits")

    assert [(e.name, e.images) for e in model.info().experts] == [("digits", 95)]
    np.testing.assert_allclose(scores(model, PROBES), scores(both, PROBES), atol=5e-3)
    assert model.learn(*theirs).already_learned == 40


def test_tasks_with_other_views_join_on_those_that_both_have(
    model, new_model, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("budwood.experts.views.WITHOUT_COMPANION", ("final", "layout"))
    friend, both = new_model("resnet"), new_model("resnet")
    friend.learn(*digits("34", 10), adapter="head")
    friend.pack(tmp_path / "task", task="expert-1", with_sums=True)
    both.learn(*joined(digits("012", 20), digits("34", 10)), adapter="head")

    model.add(tmp_path / "task", into="digits")

    assert "give up the views 'colour'" in caplog.text
    np.testing.assert_allclose(scores(model, PROBES), scores(both, PROBES), atol=5e-3)
    assert model.learn(*digits("5", 5), task="digits").images == 5


@pytest.mark.parametrize(
    ("lesson", "options", "with_sums", "message"),
    [
        (digits("34", 5), {"adapter": "head"}, False, "--with-sums"),
        (digits("34", 5), {"adapter": "rkr", "epochs": 1}, True, "features differ"),
        ((digits("0", 2)[0], ["ring"] * 2), {}, True, "different labels: '0' and 'ring'"),
    ],
)
def test_a_task_that_cannot_join_is_refused(
    model, new_model, tmp_path, lesson, options, with_sums, message
):
    friend, stored = new_model("resnet"), snapshot(model.path)
    friend.learn(*lesson, task="theirs", **options)
    friend.pack(tmp_path / "task", task="theirs", with_sums=with_sums)
    with pytest.raises(BudwoodError, match=message):
        model.add(tmp_path / "task", into="digits")
    assert snapshot(model.path) == stored
