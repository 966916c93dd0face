import pytest
from PIL import Image

from budwood.data import Preprocessing, Sample, Source, limits, open_labelled, survey
from budwood.errors import DataError


def surveyed(data, labels=None, skip_bad=False):
    return survey(open_labelled(data, labels, purpose="learn"), Preprocessing(8), skip_bad=skip_bad)


def test_every_bad_image_is_listed(png):
    images, labels = [png(), *[b"bad"] * 30, b""], ["cat"] * 32
    with pytest.raises(DataError, match=r"(?s)31 images cannot be used.*--skip-bad") as refusal:
        surveyed(images, labels)
    assert all(f"image {n}: not an image" in str(refusal.value) for n in range(2, 32))
    assert "image 32: the file is empty" in str(refusal.value)

    result = surveyed(images, labels, skip_bad=True)
    assert (len(result.labels), len(result.skipped)) == (1, 31)
    assert result.notes == ["Skipped 31 bad images."]


def test_a_refusal_stays_short_however_many_images_are_bad(png):
    samples = [Sample.of("good", "cat", png()), *[Sample.bad("gone", "no such file")] * 5000]
    with pytest.raises(DataError, match=r"(?s)5,000 images.*and 4,900 more") as refusal:
        survey(Source(samples.__iter__, 5001), Preprocessing(8), skip_bad=False)
    assert len(str(refusal.value)) < 3000


def test_a_name_that_joins_two_classes_is_pointed_out(png):
    labels = ["cat", "dog", "cat|dog", "a, b", "dog cat", "hot dog"]
    [note] = surveyed([png(n) for n in range(6)], labels).notes
    assert note.endswith("a class of its own: 'cat|dog', 'dog cat'.")


@pytest.mark.parametrize("skip_bad", [False, True])
def test_nothing_usable_is_refused(png, skip_bad):
    with pytest.raises(DataError, match=r"no usable images.*\n  image 1: not an image"):
        surveyed([b"bad"], ["cat"], skip_bad)
    with pytest.raises(DataError, match=r"no usable images.*\n.*conflicting"):
        surveyed([png(), png()], ["cat", "dog"], skip_bad)


def test_duplicates_count_once(png):
    result = surveyed([png(1), png(2), png(1)], ["cat", "dog", "cat"])
    assert list(result.labels.values()) == ["cat", "dog"]
    assert [(s.name, s.reason) for s in result.skipped] == [("image 3", "a duplicate of image 1")]
    assert [image.name for image in result.read(result.labels)] == ["image 1", "image 2"]


def test_conflicting_copies_are_all_left_out(png):
    result = surveyed([png(1), png(1), png(2), png(1)], ["cat", "cat", "owl", "dog"])
    assert list(result.labels.values()) == ["owl"]
    assert [skipped.name for skipped in result.skipped] == ["image 1", "image 2", "image 4"]
    assert result.notes == [
        "Left out 'image 1', 'image 2', 'image 4', "
        "as the same image has conflicting labels: 'cat', 'dog'."
    ]


def test_imbalance_is_learned_with_a_warning(png):
    result = surveyed([png(n) for n in range(1001)], ["ok"] * 1000 + ["flaw"])
    assert len(result.labels) == 1001
    assert result.notes == ["The classes are imbalanced: 'ok' has 1,000 images and 'flaw' has 1."]


def test_names_that_differ_by_case_are_two_classes(png):
    result = surveyed([png(1), png(2)], ["cat", "Cat"])
    assert list(result.labels.values()) == ["cat", "Cat"]
    assert result.notes == ["The names 'Cat', 'cat' differ only by case, and are separate classes."]


def test_animations_are_counted_after_the_sources_notes(folder):
    root = folder("cat/a.png", "notes.txt")
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(root / "cat/b.gif", save_all=True, append_images=[second])
    assert surveyed(root).notes[1:] == [
        "Skipped 1 hidden or non-image item.",
        f"Only the first frame or page was used, in 1 image: '{root / 'cat/b.gif'}'.",
    ]


def test_read_fetches_only_what_is_wanted(png):
    fetched, reports = [], []
    samples = [Sample(str(n), "cat", lambda n=n: fetched.append(n) or png(n)) for n in range(5)]
    source = Source(lambda: iter(samples), 5)
    result = survey(
        source, Preprocessing(8), skip_bad=False, progress=lambda *report: reports.append(report)
    )
    assert reports[-1] == ("Checking images", 5, 5)
    digests = list(result.labels)
    fetched.clear()
    assert [image.digest for image in result.read({digests[3], digests[1]})] == digests[1:4:2]
    assert list(result.read(set())) == []
    assert fetched == [1, 3]


@pytest.mark.parametrize("change", ["rewrite", "delete"])
def test_a_file_that_changes_meanwhile_is_refused(folder, png, change):
    root = folder("cat/a.png", "cat/b.png")
    result = surveyed(root)
    (root / "cat/b.png").unlink()
    if change == "rewrite":
        (root / "cat/b.png").write_bytes(png("other"))
    with pytest.raises(DataError, match=r"b\.png changed"):
        list(result.read(result.labels))


def test_too_many_classes_are_refused_at_once(png, monkeypatch):
    monkeypatch.setattr(limits.CLASSES, "most", 2)
    with pytest.raises(DataError, match="up to image 3 has 3 classes; the limit is 2"):
        surveyed([png(n) for n in range(9)], range(9))
