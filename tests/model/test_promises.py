"""`calibrate`, and what `evaluate` says of precision."""

import shutil

import numpy as np
import pytest
from pictures import digits, joined, parts

from budwood import BudwoodError, DataError, Model, ModelError
from budwood.model.asking import risk

TAUGHT, HELD, LATER = digits("0138", 12), digits("0138", 60, 12), digits("0138", 40, 80)


@pytest.fixture(scope="module")
def taught(new_model):
    model = new_model()
    model.learn(*TAUGHT, task="digits")
    return model


@pytest.fixture
def model(taught, tmp_path):
    return Model(shutil.copytree(taught.path, tmp_path / "model"))


def test_the_promise_holds_as_often_as_stated():
    """An answer of score s is right with the chance s, so a cut at t has precision (1 + t) / 2."""
    random, cuts = np.random.default_rng(0), []
    for _ in range(200):
        scores = random.random(400)
        cuts.append(risk.acceptable(scores, random.random(400) < scores, 0.8, 0.9))
    made = [cut for cut in cuts if cut is not None]
    assert len(made) > 180
    assert sum((1 + cut) / 2 < 0.8 for cut in made) <= 20


def test_answers_are_accepted_until_an_update_makes_the_promise_stale(model):
    assert {(p.accepted, p.stale) for p in model.predict(LATER[0])} == {(None, False)}
    calibration = model.calibrate(*HELD, precision=0.97)
    accepted = [p.accepted for p in model.predict(HELD[0])]
    assert 0 < calibration.coverage == np.mean(accepted) < 1
    assert model.evaluate(*LATER).accepted_precision >= 0.97

    model.rename("0", "zero")
    assert not model.predict(LATER[0][0])[0].stale
    assert "stale" in " ".join(model.learn(*digits("1", 2, 150)).notes)
    assert model.predict(LATER[0][0])[0].stale and model.info().promises[0].stale
    model.undo()
    assert not model.predict(LATER[0][0])[0].stale


def test_a_promise_of_one_class_follows_it_and_accepts_no_other(model):
    model.calibrate(*HELD, precision=0.8, label="0")
    model.rename("0", "zero")
    assert {p.label for p in model.predict(LATER[0]) if p.accepted} == {"zero"}
    model.forget("zero")
    assert model.info().promises == []


def test_good_parts_are_accepted_by_their_anomaly(new_model):
    model = new_model()
    model.learn(*parts(30), normal="good")
    data = joined(parts(60, 30), parts(20, 90, "hole"))
    for label in (None, "good"):
        assert model.calibrate(*data, precision=0.9, label=label).measure == "anomaly"
    assert not any(p.accepted for p in model.predict(parts(10, 150, "hole")[0]))
    assert np.mean([p.accepted for p in model.predict(parts(20, 150)[0])]) > 0.7


def test_a_promise_goes_stale_when_another_task_takes_its_name(model):
    model.learn(*digits("67", 5), task="more")
    model.calibrate(*HELD, precision=0.8, label="0")
    model.rename("6", "0", merge=True)
    assert model.info().promises[0].stale


def test_an_accepted_image_of_a_class_never_learned_is_a_mistake(model):
    model.calibrate(*HELD, precision=0.8)
    images, labels = joined(LATER, digits("9", 30))
    predictions, evaluation = model.predict(images), model.evaluate(images, labels)
    right = [p.label == label for p, label in zip(predictions, labels, strict=True) if p.accepted]
    assert any(p.accepted for p in predictions[-30:])
    assert evaluation.accepted == pytest.approx(len(right) / len(images))
    assert evaluation.accepted_precision == pytest.approx(np.mean(right))
    assert evaluation.unlearned_unknown == np.mean([p.unknown for p in predictions[-30:]])


def test_what_cannot_support_a_promise_accepts_nothing(model):
    calibration = model.calibrate(*HELD, precision=0.999)
    assert (calibration.threshold, calibration.coverage) == (None, 0)
    assert "at least 2,995 answers" in calibration.notes[-1]
    assert {p.accepted for p in model.predict(LATER[0])} == {False}
    with pytest.raises(DataError, match="would flatter it"):
        model.calibrate(*TAUGHT, precision=0.9)
    with pytest.raises(BudwoodError, match="between 0 and 1"):
        model.calibrate(*HELD, precision=95)
    with pytest.raises(ModelError, match="no class '7'"):
        model.calibrate(*HELD, precision=0.9, label="7")


def test_an_evaluation_has_precision_and_its_curve(taught, tmp_path):
    from sklearn.metrics import balanced_accuracy_score, precision_score

    images, labels = joined(LATER, digits("8", 30, 130))
    evaluation = taught.evaluate(images, labels, report=tmp_path / "report.html")
    predictions = taught.predict(images)
    answers = [p.label for p in predictions]
    assert evaluation.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, answers))
    assert evaluation.precision == pytest.approx(precision_score(labels, answers, average="macro"))
    middle, last = evaluation.curve[9], evaluation.curve[-1]
    assert (last.coverage, last.precision) == (1, pytest.approx(evaluation.accuracy))
    pairs = zip(predictions, labels, strict=True)
    surest = [p.label == label for p, label in pairs if p.score >= middle.score]
    assert middle.coverage == pytest.approx(0.5, abs=0.01)
    assert middle.precision == pytest.approx(np.mean(surest), abs=0.02)
    assert "Accuracy" in (tmp_path / "report.html").read_text(encoding="utf-8")
