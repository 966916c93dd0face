"""A normal class, and heat maps."""

import shutil

import numpy as np
import pytest
from pictures import digits, joined, parts, snapshot, textures
from PIL import Image, ImageDraw

from budwood import BackboneError, DataError, Model, ModelError, Unreadable
from budwood.data import decode, open_unlabelled
from budwood.experts import policy
from budwood.model import repository_of
from budwood.model.asking.explanation import explain
from budwood.model.asking.prediction import PredictionOptions, Predictor

GOOD, SPOTS, HOLES = (parts(20, 100, flaw)[0] for flaw in (None, "spot", "hole"))


@pytest.fixture(scope="module")
def taught(new_model):
    model = new_model()
    model.learn(*parts(40), normal="good", keep=5)
    return model


@pytest.fixture
def model(taught, tmp_path):
    return Model(shutil.copytree(taught.path, tmp_path / "model"))


def plates(count, seed=0, studs=4):
    """Every patch of one that lacks a stud is also in a good one, but elsewhere."""
    random, found = np.random.default_rng(seed), []
    for _ in range(count):
        plate = Image.fromarray(random.normal(150, 12, (32, 32)).clip(0, 255).astype("uint8"))
        for x, y in [(2, 2), (26, 2), (2, 26), (26, 26)][:studs]:
            ImageDraw.Draw(plate).rectangle((x, y, x + 3, y + 3), fill=0)
        found.append(np.asarray(plate))
    return found


def frames(scene, count, gain=1.0, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.4, (count, *scene.shape))
    return list((gain * scene + noise).round().clip(0, 255).astype("uint8"))


def anomalies(model, images):
    return np.array([prediction.anomaly for prediction in model.predict(images)])


def unknown(model, images):
    return np.mean([prediction.unknown for prediction in model.predict(images)])


def explained(model, image):
    repository = repository_of(model)
    predictor = Predictor(repository.read(), repository.device, PredictionOptions())
    images = decode(open_unlabelled([image]), repository.preprocessing(repository.read().manifest))
    return next(explain(predictor, images))[1]


def test_good_parts_alone_find_defects(taught):
    assert taught.info().experts[0].normal == "good"
    assert unknown(taught, GOOD) <= 0.2
    assert unknown(taught, SPOTS) >= 0.9
    assert anomalies(taught, SPOTS).mean() > 1 > anomalies(taught, GOOD).mean()


def test_a_defect_among_the_good_parts_is_named_and_lets_no_other_pass(new_model, tmp_path):
    (tmp_path / "good").mkdir()
    for name, image in [*enumerate(parts(20)[0]), ("stray", parts(1, 50, "hole")[0][0])]:
        Image.fromarray(image).save(tmp_path / f"good/{name}.png")
    model = new_model()
    (note,) = (n for n in model.learn(tmp_path, normal="good").notes if "Set aside" in n)
    assert "stray.png" in note and note.count(".png") == 1
    assert unknown(model, HOLES) == 1
    (suspect,) = (each for each in model.audit(tmp_path) if each.kind == "label")
    assert suspect.path.endswith("stray.png")
    assert not model.learn(tmp_path).saved

    notes = model.stream(parts(8, 60, "hole")[0], ["good"] * 8).notes
    assert "Set aside" not in " ".join(notes)
    assert unknown(model, HOLES) <= 0.3


def test_a_part_that_lacks_a_piece_is_unknown_and_the_heat_lies_there(new_model):
    model = new_model()
    model.learn(plates(20), ["good"] * 20, normal="good")
    assert unknown(model, plates(20, 1)) <= 0.2
    assert unknown(Model(model.path), plates(5, 2, studs=3)) == 1
    heat = explained(model, plates(1, 2, studs=3)[0]).heat
    assert min(np.unravel_index(heat.argmax(), heat.shape)) >= 16


def test_three_good_parts_mark_what_is_past_their_threshold(new_model):
    model = new_model()
    notes = " ".join(model.learn(*parts(3), normal="good").notes)
    assert "threshold is rough" in notes and "is off" not in notes
    assert all(p.unknown and p.anomaly > 1 for p in model.predict(HOLES))


def test_the_frames_of_one_scene_do_not_set_the_threshold(new_model):
    scene, model = textures(["gravel"], 1)[0][0].astype(float), new_model()
    model.learn(frames(scene, 30), ["empty"] * 30, normal="empty")
    assert unknown(model, frames(scene, 10, gain=0.97, seed=1)) == 0
    scene[8:16, 16:24] = 0
    assert unknown(model, frames(scene, 5)) == 1


def test_a_second_scene_that_was_filmed_briefly_is_no_stray_and_blinds_nothing(new_model):
    day, dusk = (tile.astype(float) for tile in textures(["gravel", "brick"], 1)[0])
    model = new_model()
    model.learn([*frames(day, 60), *frames(dusk, 8)], ["empty"] * 68, normal="empty")
    assert unknown(model, [*frames(day, 3, seed=1), *frames(dusk, 3, seed=1)]) == 0
    day[8:16, 16:24] = 0
    assert unknown(model, frames(day, 5)) == 1


def test_bursts_of_good_parts_raise_no_more_alarms_than_single_frames(new_model):
    model, scenes = new_model(), plates(12)
    bursts = [frame for scene in scenes for frame in frames(scene.astype(float), 8)]
    model.learn(bursts, ["good"] * len(bursts), normal="good")
    assert unknown(model, plates(20, 1)) <= 0.2


def test_the_user_can_set_the_threshold(taught, new_model):
    middle = np.median(anomalies(taught, SPOTS))
    answers = taught.predict(SPOTS, max_anomaly=middle)
    assert [p.unknown for p in answers] == [p.anomaly > middle for p in answers]
    plain = new_model()
    plain.learn(*parts(2))
    with pytest.raises(ModelError, match="needs a class of good parts"):
        plain.predict(GOOD, max_anomaly=1)


def test_an_evaluation_leads_with_the_defects_that_passed(taught, tmp_path):
    images, labels = [*GOOD[:8], *GOOD[8:12], *HOLES[:4]], ["good"] * 8 + ["unseen"] * 8
    options = {"max_anomaly": float(anomalies(taught, GOOD).max()) + 0.01}
    evaluation = taught.evaluate(images, labels, report=tmp_path / "page.html", **options)
    assert vars(evaluation.screening) == {
        "defects": 8,
        "defects_passed": 4,
        "good": 8,
        "good_stopped": 0,
    }
    assert evaluation.precision == pytest.approx(8 / 12)
    page = (tmp_path / "page.html").read_text(encoding="utf-8").partition("<main>")[2]
    assert "4 of 8" in page and "100.0%" not in page
    assert taught.predict(HOLES[0])[0].in_words() == "unknown, nearest good"


def test_a_camera_can_teach_the_good_parts(new_model):
    with new_model() as model:
        model.observe(*parts(10), normal="good", keep=2)
    (expert,) = model.info().experts
    assert (expert.normal, expert.kept) == ("good", 2)


def test_a_named_defect_becomes_a_class_and_a_new_kind_is_still_flagged(model):
    assert "leaves out the search" in " ".join(model.learn(*parts(5, 50, "spot")).notes)
    assert np.mean([p.label == "spot" and not p.unknown for p in model.predict(SPOTS)]) >= 0.8
    assert np.mean([p.label == "good" and not p.unknown for p in model.predict(GOOD)]) >= 0.8
    assert unknown(model, HOLES) >= 0.8


def test_two_named_defects_are_told_apart(model):
    model.learn(*joined(parts(5, 50, "spot"), parts(5, 60, "hole")))
    assert [p.label for p in model.predict([*SPOTS[:5], *HOLES[:5]])] == ["spot"] * 5 + ["hole"] * 5


def test_it_goes_on_learning_in_bounded_memory(model, monkeypatch):
    monkeypatch.setattr(policy, "BANK", 700)

    def size_with_full_banks():
        """A stray that is set aside leaves room in them, and which is one depends on the CPU."""
        (expert,) = repository_of(model).read().method.ensemble.experts.values()
        banks = expert.inspector.good, expert.inspector.regions
        assert all(len(bank) <= 700 for bank in banks)
        room = sum((700 - len(bank)) * bank.shape[1] for bank in banks)
        return model.info().experts[0].inference_bytes + room

    model.stream(*parts(30, 40))
    size = size_with_full_banks()
    model.learn(*parts(30, 70))
    assert size_with_full_banks() < size + 500  # a knot for each image
    before = anomalies(model, HOLES).mean()
    model.learn(parts(10, 200, "hole")[0], ["good"] * 10)
    assert anomalies(model, HOLES).mean() < 0.8 * before


def test_a_lesson_of_very_many_good_parts_gives_patches_of_a_sample(model, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "BANK", 40)
    totals = {}
    again = Model(
        tmp_path / "model", progress=lambda stage, _, total: totals.update({stage: total})
    )
    assert again.learn(*parts(60, 40)).images == 60
    assert totals.pop("Learning good parts") == 40
    again.learn(*parts(60, 40))  # It is the same sample, so only strays are judged again.
    assert totals.get("Learning good parts", 0) < 20


@pytest.mark.parametrize("mend", ["withdraw", "relabel"])
def test_a_defect_that_was_taught_as_good_leaves_no_patch_behind(model, mend):
    strays = parts(6, 200, "hole")[0]
    model.learn(strays, ["good"] * 6)
    assert anomalies(model, HOLES).mean() < 1
    if mend == "withdraw":
        model.forget(images=strays)
    else:
        model.learn(strays, ["hole"] * 6)
    assert anomalies(model, HOLES).min() > 1


def test_the_normal_class_follows_a_rename_and_a_merge_and_goes_with_a_forget(model):
    before = anomalies(model, SPOTS)
    model.rename("good", "fine")
    assert model.info().experts[0].normal == "fine"
    np.testing.assert_array_equal(anomalies(model, SPOTS), before)
    model.learn(*joined((parts(5, 60)[0], ["ok"] * 5), parts(5, 50, "spot")))
    model.rename("ok", "fine", merge=True)
    assert (model.info().experts[0].normal, model.info().classes) == ("fine", ["fine", "spot"])
    assert anomalies(model, SPOTS).min() > 1
    model.forget("fine")
    assert model.predict(GOOD[0])[0].anomaly is None


def test_only_its_own_expert_gives_an_anomaly_and_it_travels_in_a_task_file(
    model, new_model, tmp_path
):
    model.learn(*parts(5, 50, "spot"))
    model.learn(*digits("01", 10), task="digits")
    assert model.predict(GOOD[0], task="digits")[0].anomaly is None
    model.pack(tmp_path / "task.safetensors", task="expert-1")
    other = new_model()
    other.add(tmp_path / "task.safetensors")
    assert other.predict(SPOTS) == model.predict(SPOTS, task="expert-1")
    other.forget("spot")
    assert unknown(other, SPOTS) >= 0.9


def test_a_normal_class_that_cannot_be_had_is_refused(new_model):
    model = new_model()
    model.learn(*parts(10))
    before = snapshot(model.path)
    with pytest.raises(DataError, match="no class 'Good'"):
        model.learn(*parts(10), normal="Good")
    with pytest.raises(DataError, match="give some of its images again"):
        model.learn(*parts(3, 50, "spot"), task="expert-1", normal="good")
    assert snapshot(model.path) == before
    assert model.learn(*parts(10), normal="good").saved
    with pytest.raises(BackboneError, match="needs a pretrained backbone"):
        new_model("patches", 12).learn(*parts(2), normal="good")


@pytest.mark.parametrize("family", ["swin", "resnet"])
def test_one_good_part_is_a_start_on_any_backbone(new_model, family):
    model = new_model(family)
    model.learn(*parts(1), normal="good")
    same, flawed = model.predict([parts(1)[0][0], HOLES[0]])
    assert not same.unknown and flawed.unknown == (flawed.anomaly > 1)


def test_the_heat_lies_on_the_defect(taught):
    why = explained(taught, SPOTS[0])
    row, column = np.unravel_index(why.heat.argmax(), why.heat.shape)
    assert (why.shows, row // 8, column // 8) == ("anomaly", 1, 2)
    assert [each.label for each in why.nearest] == ["good"] * 3


@pytest.mark.parametrize("family", ["vit", "swin"])
def test_the_heat_lies_on_what_spoke_for_the_label(new_model, family):
    model = new_model(family)
    model.learn(*joined(parts(30), parts(30, 30, "spot")), adapter="head")
    whys = [explained(model, image) for image in SPOTS[:5]]
    heat = np.mean([why.heat for why in whys if why.prediction.label == "spot"], axis=0)
    assert whys[0].shows == "label"
    assert heat[8:16, 16:24].mean() > heat.mean()


def test_heat_maps_are_not_predicted_by_the_next_run(taught, tmp_path):
    Image.fromarray(SPOTS[0]).save(tmp_path / "part.png")
    first, second = (taught.predict(tmp_path, heatmaps=tmp_path / "why") for _ in range(2))
    assert len(first) == 1 and first == second


def test_heat_maps_are_files_beside_the_same_answers(taught, tmp_path):
    *drawn, bad = taught.predict([*SPOTS[:2], tmp_path / "gone.png"], heatmaps=tmp_path / "why")
    assert isinstance(bad, Unreadable)
    assert [p.anomaly for p in drawn] == pytest.approx(anomalies(taught, SPOTS[:2]))
    assert {p.heatmap for p in drawn} == set(map(str, (tmp_path / "why").iterdir()))
    with Image.open(drawn[0].heatmap) as sheet:
        assert sheet.width > 4 * sheet.height  # the image, its heat, and three kept pictures
