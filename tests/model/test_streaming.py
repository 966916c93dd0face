import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import digits, joined, snapshot
from PIL import Image

from budwood import BackboneError, BudwoodError, DataError, Model, ModelError
from budwood.model.methods import dssae
from budwood.store import Folder

METHODS = {"experts": {}, "dssae": {"method": "dssae"}, "dscnne": {"method": "dscnne"}}


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr("budwood.data.decoding.LONGEST_CHUNK", 40)
    monkeypatch.setattr(dssae, "BUFFER", 60)


@pytest.fixture(params=METHODS)
def fresh(request, new_model):
    size = 32 if request.param == "experts" else 8
    return lambda **options: new_model(image_size=size, **METHODS[request.param], **options)


@pytest.fixture
def time_to_learn(short_chunks, monkeypatch):
    """A DSSAE expert's training is as long as its buffer."""
    monkeypatch.setattr(dssae, "BUFFER", 400)


def contents(model):
    return Folder(model.path).current().contents.model_dump_json()


def test_a_stream_is_one_revision_and_running_it_again_changes_nothing(fresh, time_to_learn):
    model = fresh()
    update = model.stream(*digits("012", 30))
    assert (update.revision, update.images, update.classes_added) == (1, 90, ["0", "1", "2"])
    assert Model(model.path).evaluate(*digits("012", 30)).accuracy > 0.9
    stored = snapshot(model.path)
    again = model.stream(*digits("012", 30))
    assert (again.images, again.already_learned) == (0, 90)
    assert snapshot(model.path) == stored


def test_an_interrupted_stream_resumes_to_the_same_model(fresh):
    def interrupt(stage, done, total):
        if stage == "Streaming" and done == 70:
            raise KeyboardInterrupt

    whole, stopped = fresh(), fresh(progress=interrupt)
    whole.stream(*digits("012", 30))
    with pytest.raises(KeyboardInterrupt):
        stopped.stream(*digits("012", 30))
    assert stopped.info().classes == ["0", "1"]

    assert Model(stopped.path).stream(*digits("012", 30)).images == 50
    assert contents(stopped) == contents(whole)


@pytest.mark.parametrize("row", [5, 41, 66])
def test_a_bad_row_loses_nothing_and_the_mended_stream_ends_the_same(fresh, row):
    images, labels = digits("012", 30)
    whole, stopped = fresh(), fresh()
    whole.stream(images, labels)
    with pytest.raises(DataError, match=f"image {row}: "):
        stopped.stream([*images[: row - 1], b"junk", *images[row:]], labels)
    assert sum(expert.images for expert in stopped.info().experts) == row - 1

    stopped.stream(images, labels)
    assert contents(stopped) == contents(whole)


def test_skip_bad_reports_the_row(fresh):
    images, labels = digits("01", 10)
    update = fresh().stream([b"junk", *images], ["0", *labels], skip_bad=True)
    assert (update.images, update.skipped) == (20, 1)
    assert update.notes[-1].startswith("Passed over image 1: ")


def test_another_stream_starts_from_its_first_row(fresh):
    model = fresh()
    model.stream(*digits("01", 10))
    assert model.stream(*digits("23", 15)).images == 30


def test_a_second_label_is_a_conflict_within_a_chunk_and_a_correction_later(new_model):
    images, labels = digits("01", 30)
    model = new_model()
    update = model.stream([*images, images[0], images[-1]], [*labels, "1", "0"])
    assert (update.images, update.relabelled, update.skipped) == (59, 1, 2)
    assert "image 60: the same image has conflicting labels: '0', '1'" in " ".join(update.notes)


def test_a_setting_that_the_method_has_no_use_for_is_refused(new_model):
    with pytest.raises(ModelError, match="Leave out --threshold"):
        new_model().stream(*digits("01", 3), threshold=3.0)
    with pytest.raises(ModelError, match="Leave out --task"):
        new_model(image_size=8, method="dssae").stream(*digits("01", 3), task="digits")


def test_observe_learns_when_its_buffer_fills_or_the_model_is_asked(fresh, time_to_learn):
    with fresh() as model:
        assert model.observe(*digits("0", 30)) == []
        assert [update.images for update in model.observe(*digits("1", 30))] == [40]
        assert model.evaluate(*digits("01", 30)).accuracy > 0.9
        model.observe(*digits("2", 10))
    assert Model(model.path).info().classes == ["0", "1", "2"]


def test_watch_learns_what_lands(new_model, tmp_path):
    def land(images, labels):
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (tmp_path / label).mkdir(exist_ok=True)
            Image.fromarray(image).save(tmp_path / label / f"{number}.png")

    model, stop = new_model(), threading.Event()
    land(*digits("01", 5))
    updates = model.watch(tmp_path, stop=stop)
    assert next(updates).classes_added == ["0", "1"]
    land(*digits("2", 5))
    assert next(updates).classes_added == ["2"]
    stop.set()
    assert list(updates) == []


def test_patches_needs_no_pretraining_and_keeps_no_pixels(new_model):
    model = new_model("patches", None)
    model.stream(*joined(digits("01", 20), digits("23", 20)))
    assert (model.info().image_size, len(model.info().experts)) == (8, 1)
    assert Model(model.path).evaluate(*digits("0123", 30, skip=20)).accuracy > 0.9
    stored = b"".join(snapshot(model.path).values())
    assert not any(image.tobytes() in stored for image in digits("0123", 20)[0])


def test_dssae_edits_its_classes_but_learns_from_streams_only(new_model):
    model = new_model(image_size=8, method="dssae")
    model.stream(*digits("012", 10), threshold=3.0)
    model.rename("0", "zero")
    model.forget("1")
    assert Model(model.path).info().classes == ["zero", "2"]
    with pytest.raises(ModelError, match="Use `stream`"):
        model.learn(*digits("3", 5))
    with pytest.raises(ModelError, match="method is dssae"):
        Model(model.path, method="experts").stream(*digits("3", 5))


def test_another_stream_after_a_bad_row_keeps_what_came_before_it(fresh):
    model = fresh()
    images, labels = digits("01", 10)
    with pytest.raises(DataError):
        model.stream([*images, b"junk"], [*labels, "1"])
    model.stream(*digits("23", 10))
    assert model.info().classes == ["0", "1", "2", "3"]


def test_a_stream_that_ends_in_a_skipped_row_is_finished(fresh):
    model = fresh()
    images, labels = joined(digits("01", 10), ([b"junk"], ["1"]))
    with pytest.raises(DataError):
        model.stream(images, labels)
    model.stream(images, labels, skip_bad=True)
    assert model.stream(images, labels, skip_bad=True).images == 0


def test_a_stream_remarks_on_its_classes_as_learn_does(new_model):
    images, labels = digits("01", 3)[0], ["cat"] * 3 + ["Cat"] * 3
    notes = new_model().stream(images, labels).notes
    assert notes == new_model().learn(images, labels).notes != []


def test_threads_that_predict_learn_the_observed_images_once(new_model):
    model = new_model(image_size=8, method="dssae")
    model.observe(*digits("01", 5))
    with ThreadPoolExecutor(2) as pool:
        exact, fast = pool.map(lambda f: model.predict(digits("1", 1)[0], fast=f), (False, True))
    assert (model.info().experts[0].images, fast) == (10, exact)


def test_observe_refuses_a_wrong_backbone_at_once(new_model, backbones):
    model = new_model()
    model.learn(*digits("01", 3))
    other = Model(model.path, backbone=backbones["resnet"])
    with pytest.raises(BackboneError):
        other.observe(*digits("2", 3))
    assert other.info().revision == 1


def test_a_refused_observation_leaves_the_model_usable(new_model, tmp_path):
    home, model = new_model(), new_model()
    home.learn(*digits("01", 3), task="digits")
    home.pack(tmp_path / "task", task="digits")
    model.add(tmp_path / "task")
    with pytest.raises(BudwoodError, match="seed"):
        model.observe(*digits("2", 3), seed=2**64)
    with pytest.raises(ModelError, match="without its sums"):
        model.observe(*digits("2", 3), task="digits")
    assert model.info().revision == 1


def test_a_stream_run_again_counts_its_bad_rows_as_skipped(new_model):
    model, (images, labels) = new_model(), digits("01", 3)
    for already_learned in (0, 6):
        update = model.stream([b"no image", *images], ["0", *labels], skip_bad=True)
        assert (update.already_learned, update.skipped) == (already_learned, 1)
