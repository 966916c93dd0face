"""`calibrate`, and what `evaluate` says of precision."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pictures import digits, joined, parts, textures
from PIL import Image

from budwood import BudwoodError, DataError, Model, ModelError
from budwood.model.asking import risk
from budwood.store.task_file import TaskFile

TAUGHT, HELD, LATER = digits("0138", 12), digits("0138", 60, 12), digits("0138", 40, 80)


@pytest.fixture(scope="module")
def taught(new_model):
    model = new_model()
    model.learn(*TAUGHT, task="digits")
    return model


@pytest.fixture
def model(taught, tmp_path):
    return Model(shutil.copytree(taught.path, tmp_path / "model"))


def resaved(images, labels):
    def as_jpeg(image):
        Image.fromarray(image).save(saved := io.BytesIO(), "JPEG", quality=80)
        return Image.open(saved)

    return list(map(as_jpeg, images)), labels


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
    assert 0 < calibration.coverage == pytest.approx(np.mean(accepted), abs=0.03) and not all(
        accepted
    )
    assert model.evaluate(*LATER).accepted_precision >= 0.97

    model.rename("0", "zero")
    assert not model.predict(LATER[0][0])[0].stale
    assert "stale" in " ".join(model.learn(*digits("1", 2, 150)).notes)
    assert model.info().promises[0].stale
    assert {(p.accepted, p.stale) for p in model.predict(LATER[0])} == {(False, True)}
    model.undo()
    assert not model.predict(LATER[0][0])[0].stale


def test_a_promise_covers_only_the_way_of_asking_and_the_experts_that_it_measured(model):
    model.learn(*textures(count=10), task="textures")
    model.calibrate(*HELD, precision=0.8, task="digits")
    assert any(p.accepted for p in model.predict(LATER[0], task="digits"))
    for options in ({}, {"task": "digits", "fast": True}, {"task": "digits", "unknown_rate": 1}):
        assert not any(p.accepted for p in model.predict(LATER[0], **options))

    assert "did not measure 'textures'" in " ".join(model.calibrate(*HELD, precision=0.8).notes)
    assert all(any(p.accepted for p in model.predict(LATER[0], task=t)) for t in (None, "digits"))
    others = model.predict(textures(count=5, skip=10)[0])
    assert any(p.task == "textures" and not p.unknown for p in others)
    assert not any(p.accepted for p in others if p.task == "textures")


def test_a_promise_that_cannot_be_met_leaves_the_working_one(model):
    working, before = model.calibrate(*HELD, precision=0.8), model.predict(LATER[0])
    unmet = model.calibrate(*HELD, precision=0.999)
    assert (unmet.threshold, unmet.saved, unmet.revision) == (None, False, working.revision)
    assert model.predict(LATER[0]) == before


@pytest.mark.parametrize("scenes", [1, 4])
def test_a_burst_is_one_piece_of_evidence(model, scenes):
    random, (images, labels) = np.random.default_rng(0), digits("01", scenes, 12)
    frames = [(x + random.normal(0, 2, x.shape)).clip(0, 255).astype("uint8") for x in images * 30]
    calibration = model.calibrate(frames, labels * 30, precision=0.8)
    assert (calibration.threshold, calibration.images) == (None, 2 * scenes)


@pytest.mark.parametrize("packed", [False, True])
def test_taught_pictures_and_their_copies_are_no_evidence(new_model, tmp_path, packed):
    model, lessons, fresh = new_model(), textures(count=15), textures(count=10, skip=15)
    model.learn(*lessons, task="textures", adapter="head")
    if packed:
        model.pack(tmp_path / "task.safetensors", task="textures")
        model = new_model()
        model.add(tmp_path / "task.safetensors")
    for old in (lessons, resaved(*lessons)):
        with pytest.raises(DataError, match="would flatter it"):
            model.calibrate(*old, precision=0.7)
        assert "flatters it" in " ".join(model.evaluate(*old).notes)
        mixed = model.evaluate(*joined(old, fresh))
        assert (mixed.images, mixed.taught) == (30, 45)
        assert mixed.accuracy == model.evaluate(*fresh).accuracy


def test_a_promise_of_one_class_follows_it_and_accepts_no_other(model):
    model.calibrate(*HELD, precision=0.8, label="0")
    model.rename("0", "zero")
    assert {p.label for p in model.predict(LATER[0]) if p.accepted} == {"zero"}
    model.forget("zero")
    assert model.info().promises == []


def test_a_task_whose_file_does_not_list_its_lessons_is_not_calibrated(taught, new_model, tmp_path):
    taught.pack(file := tmp_path / "task.safetensors", task="digits")
    packed = TaskFile.read(file)
    parts = {name: part for name, part in packed.parts.items() if "marks" not in name}
    file.write_bytes(replace(packed, parts=parts).to_bytes())
    (model := new_model()).add(file)
    with pytest.raises(ModelError, match="Pack it again"):
        model.calibrate(*TAUGHT, precision=0.7)
    assert "flatters it" in " ".join(model.evaluate(*TAUGHT).notes)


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
    model.rename("6", "0")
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
