import re
from dataclasses import fields
from html.parser import HTMLParser

import pytest
from pictures import parts
from PIL import Image

from budwood.report import gallery
from budwood.report.confusion import SELECTED_CLASSES, cells_of, lay_out
from budwood.results import Evaluation

MARKUP = '<img src=x onerror="alert(1)">'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.text = ""
        self.links, self.pictures, self.anchors = [], [], {}
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.links += [attributes[name] for name in ("src", "href") if name in attributes]
        if "id" in attributes:
            self.pictures = self.anchors[attributes["id"]] = []
        if tag == "img":
            self.pictures.append(attributes["alt"])

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def mislabelled(tmp_path, write_pictures):
    """Ten zeros, five ones that are labelled zero, and four of a class never learned."""
    data = write_pictures(tmp_path / "data", ["zero"], range(10))
    write_pictures(data, {"one": "zero"}, range(5))
    return write_pictures(data, ["nine"], range(4))


def test_json_is_the_evaluation_without_pictures(budwood, model, mislabelled):
    evaluation = budwood("evaluate", model, mislabelled, "--json").record
    assert list(evaluation) == [field.name for field in fields(Evaluation)]
    assert evaluation["per_class"] == {
        "zero": {"images": 15, "accuracy": pytest.approx(10 / 15), "precision": 1}
    }
    assert evaluation["unlearned"] == {"nine": 4}
    assert list(evaluation["worst_mistakes"][0]) == ["path", "label", "predicted", "score"]


def test_summary_names_the_split_and_the_unlearned(budwood, model, digits, mislabelled):
    assert "30 images of the test split" in budwood("evaluate", model, digits).out
    summary = budwood("evaluate", model, mislabelled).out
    assert "Accuracy: 66.7% on 15 images" in summary
    assert "4 images of classes never learned: nine" in summary


def test_report_is_self_contained_and_names_stay_text(budwood, model, mislabelled, tmp_path):
    budwood("rename", model, "zero", MARKUP)
    (mislabelled / "zero").rename(mislabelled / MARKUP)
    file = tmp_path / "report.html"
    budwood("evaluate", model, mislabelled, "--report", file)
    page = Page(file)
    assert f"{MARKUP} predicted as one" in page.text
    assert "66.7%" in page.text
    assert "nine" in page.text
    assert {link[:11] for link in page.links} == {
        "data:image/",
        "#class-0",
        "#classes",
        "#cell-0",
        "#cell-1",
    }


def test_a_report_replaces_only_an_earlier_report(budwood, model, digits, tmp_path):
    file = tmp_path / "index.html"
    for _ in range(2):
        budwood("evaluate", model, digits, "--report", file)
    file.write_text("<h1>Our home page</h1>")
    assert "not be replaced" in budwood("evaluate", model, digits, "--report", file, code=1).err
    assert file.read_text() == "<h1>Our home page</h1>"


def test_every_class_and_mix_up_leads_to_pictures_and_a_selection_says_so(
    budwood, model, mislabelled, tmp_path, write_pictures, monkeypatch
):
    write_pictures(mislabelled, {"two": "one"}, range(1))
    monkeypatch.setattr(gallery, "MOST_PICTURES", 2)  # fewer than there are cells
    monkeypatch.setattr(gallery, "WORST_MISTAKES", 1)
    budwood("evaluate", model, mislabelled, "--report", file := tmp_path / "report.html")
    page = Page(file)
    assert {link[1:] for link in page.links if link[0] == "#"} <= page.anchors.keys()
    cells = [pictures for name, pictures in page.anchors.items() if name.startswith("cell")]
    assert sorted(cells) == [[name, "Its heat map"] for name in ("one", "zero", "zero")]
    for words in ("The 1 most confident of 6", "1 most confident of 5", "1 least confident of 10"):
        assert words in page.text


def test_a_model_without_heat_maps_still_shows_its_pictures(budwood, digits, tmp_path):
    model, file = tmp_path / "model", tmp_path / "report.html"
    budwood("learn", model, digits, "--backbone", "patches")
    budwood("evaluate", model, digits, "--report", file)
    assert set(Page(file).pictures) <= {"zero", "one", "two"} and Page(file).pictures
    assert "heat map" not in Page(file).text


def test_defects_that_were_never_learned_are_shown_as_caught_or_passed(budwood, quickly, tmp_path):
    (good, _), (spots, _) = parts(24), parts(2, 30, "spot")
    sets = {"train/good": good[:20], "test/good": good[20:23], "test/spot": [*spots, good[23]]}
    for name, images in sets.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / "data" / name / f"{number}.png")
    model, data, file = tmp_path / "model", tmp_path / "data", tmp_path / "report.html"
    budwood("learn", model, data, "--normal", "good", *quickly)
    budwood("evaluate", model, data, "--report", file)
    shown = Page(file).text.partition("3 of 3 images")[2]
    assert re.findall("Passed as good|Marked unknown", shown) == [
        "Passed as good",
        *["Marked unknown"] * 2,
    ]
    assert "Worst mistakes" not in Page(file).text and "unlike them" in shown


def test_only_unlearned_classes_give_no_accuracy(budwood, model, tmp_path, write_pictures):
    data, file = write_pictures(tmp_path / "data", ["nine"]), tmp_path / "report.html"
    assert "unavailable" in budwood("evaluate", model, data, "--report", file).out
    assert "unavailable" in Page(file).text


def test_a_report_with_nowhere_to_go_is_refused_first(budwood, model, digits, tmp_path):
    file = tmp_path / "absent" / "report.html"
    assert "no folder" in budwood("evaluate", model, digits, "--report", file, code=2).err


def test_a_class_that_was_only_predicted_gets_no_row():
    matrix = lay_out(cells_of({"cat": {"owl": 1, "cat": 3}, "dog": {"dog": 2}}))
    assert matrix.rows == {"cat": 0, "dog": 1}
    assert matrix.columns == {"cat": 0, "dog": 1, "owl": 2}
    assert [cell.share for cell in matrix.cells] == [0.25, 0.75, 1]


@pytest.mark.parametrize(("classes", "shown"), [(100, 100), (1000, SELECTED_CLASSES)])
def test_a_huge_matrix_keeps_the_worst_mix_ups(classes, shown):
    confusion = {f"{n}": {f"{n}": 5, f"{(n + 1) % classes}": 1 + n} for n in range(classes)}
    matrix = lay_out(cells_of(confusion))
    assert (len(matrix.rows), matrix.left_out) == (shown, classes - shown)
    assert max(cell.images for cell in matrix.cells) == classes
