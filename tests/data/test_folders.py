import shutil
import struct
import unicodedata
import zipfile
import zlib
from pathlib import Path

import pytest
from PIL import Image

from budwood.data import (
    Columns,
    Preprocessing,
    decode,
    label_paths,
    limits,
    open_labelled,
    open_unlabelled,
    other_split,
)
from budwood.errors import DataError


def learn(data, **options):
    return open_labelled(data, purpose="learn", **options)


def labels(source):
    images = list(decode(source, Preprocessing(8)))
    assert [image.error for image in images] == [None] * source.count
    return [image.label for image in images]


@pytest.fixture(params=["folder", "zip", "gztar"])
def data(request, folder):
    """Makes the same files as a folder or as an archive, which follow the same rules."""
    if request.param == "folder":
        return folder
    return lambda *names: shutil.make_archive(folder(*names), request.param, folder())


@pytest.fixture
def archive(tmp_path, png):
    def archive(*names):
        with zipfile.ZipFile(tmp_path / "x.zip", "w") as file:
            for name in names:
                file.writestr(name, png(name))
        return tmp_path / "x.zip"

    return archive


def test_the_folder_name_is_the_label(data):
    source = learn(data("dog/b.png", "cat/b.png", "cat/a.png"))
    assert labels(source) == labels(source) == ["cat", "cat", "dog"]
    assert [sample.name[-9:] for sample in source] == ["cat/a.png", "cat/b.png", "dog/b.png"]
    assert (source.split, source.notes) == (None, ["Took the labels from the folders' names."])


def test_each_purpose_reads_its_split(data):
    path = data("train/a/1.png", "val/b/1.png", "test/c/1.png")
    assert (learn(path).split, labels(learn(path))) == ("train", ["a"])
    tested = open_labelled(path, purpose="evaluate")
    assert (tested.split, labels(tested)) == ("test", ["c"])
    assert tested.notes[1:] == ["Read the split 'test', not 'train', 'val'."]
    assert labels(learn(path, split="validation")) == ["b"]
    assert labels(other_split(path, "train")) == ["a"]


def test_evaluation_falls_back_to_validation(data):
    path = data("Train/a/1.png", "valid/b/1.png")
    assert open_labelled(path, purpose="evaluate").split == "valid"
    assert learn(path).splits == ("train", "val")
    assert other_split(path, "test") is None


def test_training_images_are_evaluated_only_on_request(folder):
    path = folder("train/a/1.png")
    with pytest.raises(DataError, match="no test or val split, only 'train'"):
        open_labelled(path, purpose="evaluate")
    assert labels(open_labelled(path, purpose="evaluate", split="train")) == ["a"]


def test_train_beside_bus_is_a_class(data):
    path = data("train/test.png", "bus/train.png", "car/val.png")
    assert labels(learn(path)) == ["bus", "car", "train"]
    assert other_split(path, "train") is None
    with pytest.raises(DataError, match="has no splits"):
        learn(path, split="train")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/1.png", "test/1.png"], "splits or classes"),
        (["train/cat/1.png", "test/1.png"], "splits or classes"),
        (["train/cat/1.png", "dog/1.png"], "splits or classes"),
        (["1.png", "2.png"], "2 loose images with no label"),
        (["loose.png", "cat/1.png"], r"no label: .*loose\.png"),
        (["train/loose.png", "train/cat/1.png", "test/cat/1.png"], "splits or classes"),
        (["cat/", "notes.txt"], r"no images.*Skipped 1"),
        (["a\nb/1.png"], "control character"),
        (["seg_train/cat/1.png", "seg_test/cat/1.png"], "splits or classes"),
        (["train/1.png", "test_images/1.png", "extra/1.png"], "splits or classes"),
        (["cat/train/1.png", "cat/test/1.png", "dog/1.png"], "'cat' a wrapper or a class"),
        (["dataset/open/1.png", "train/1.png"], r"give .*dataset\."),
        (["cat/1.png", "runs/classify/plot.png"], "'runs' a wrapper or a class"),
        (["images/1.png", "masks/1.png"], "no labels: its images are all in 'images'"),
    ],
)
def test_unclear_layouts_are_refused(data, names, message):
    with pytest.raises(DataError, match=message):
        learn(data(*names))


def test_clutter_is_skipped_and_counted(data):
    clutter = [".git/a.png", "__MACOSX/cat/._a.png", "cat/._a.png", "cat/Thumbs.db", "README.txt"]
    source = learn(data("cat/a.png", *clutter))
    assert labels(source) == ["cat"]
    assert source.notes[1:] == ["Skipped 5 hidden or non-image items."]


def test_working_folders_and_heat_maps_are_no_pictures(data):
    clutter = ["#recycle/a.png", "lost+found/a.png", "env/pyvenv.cfg", "env/lib/a.png"]
    path = data("cat/a.png", "cat/a-0f.heatmap.png", "made/CACHEDIR.TAG", "made/a.png", *clutter)
    assert (labels(learn(path)), open_unlabelled(path).count) == (["cat"], 1)
    assert len(learn(path).notes) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["bent/1.jpg", "good/1.jpg", "mask/bent/1.png"],
        ["bent/1.jpg", "good/1.jpg", "bent/1_mask.png"],
        ["bent/1.jpg", "good/1.jpg", "bent/thumbnails/1.jpg"],
        ["bent/images/1.jpg", "good/images/1.jpg", "bent/masks/1.png"],
        ["train/bent/1.jpg", "train/good/1.jpg", "test/cut/1.jpg", "ground_truth/cut/1_mask.png"],
    ],
)
def test_masks_are_skipped_and_counted(data, names):
    source = learn(path := data(*names))
    assert (labels(source), open_unlabelled(path).count) == (["bent", "good"], len(names) - 1)
    assert "Skipped 1 mask or thumbnail image." in source.notes
    assert "empty" not in " ".join(source.notes)


def test_a_folder_called_mask_is_a_class_unless_its_pictures_are_flat(folder):
    root = folder("mask/1.png", "no_mask/1.png", "no_mask/2_mask.png")
    assert labels(learn(root)) == ["mask", "no_mask", "no_mask"]
    Image.linear_gradient("L").point(lambda grey: 255 * (grey > 99)).save(root / "mask/1.png")
    assert labels(learn(root)) == ["no_mask", "no_mask"]


@pytest.mark.parametrize(("name", "purpose"), [("dev", "calibrate"), ("eval", "evaluate")])
def test_the_hubs_other_splits_are_held_out(folder, name, purpose):
    root = folder("train/a/1.png", f"{name}/b/1.png")
    assert (labels(learn(root)), labels(open_labelled(root, purpose=purpose))) == (["a"], ["b"])


def test_the_data_itself_as_labels_settles_that_folders_are_classes(data):
    path = data("train/1.png", "test/1.png", "images/2020/1.png")
    assert labels(open_labelled(path, path, purpose="learn")) == ["images", "test", "train"]


def test_invisible_characters_make_no_other_class(folder):
    names = ["a b", "a\xa0b", "\ufeffa b\u200b", "\u200ea b\u200d", "می\u200cرود"]
    assert sorted(labels(learn(folder(*(f"{n}/1.png" for n in names))))) == ["a b"] * 4 + names[4:]


def test_a_dropped_folder_is_read_as_the_command_reads_it():
    paths = ["pets/train/cat/1.jpg", "pets/train/dog/1.jpg", "pets/test/cat/2.jpg", "pets/a.txt"]
    assert label_paths(paths)[0] == ["cat", "dog", None, None]
    assert label_paths(["cat/1.jpg", "cat/.2.jpg"])[0] == ["cat", None]
    assert label_paths(["a/2023/1.jpg", "a/2024/1.jpg", "a/b.txt"], into="Kiwi")[0] == [
        "Kiwi",
        "Kiwi",
        None,
    ]
    with pytest.raises(DataError, match="1 loose image"):
        label_paths([*paths, "pets/stray.jpg"])


def test_a_dropped_table_labels_only_what_was_dropped(folder):
    paths, on_disk = ["set/images/1.jpg", "set/list.csv"], folder("a.png") / "a.png"
    table = b"path,label\nimages/1.jpg,cat\n"
    assert label_paths(paths, contents={paths[1]: table})[0] == ["cat", None]
    with pytest.raises(DataError, match=r"line 3.*no such file"):
        label_paths(paths, contents={paths[1]: table + f"{on_disk},dog".encode()})


def test_a_chain_of_doubled_links_is_refused(folder):
    root = folder("0/a.png", *(f"{number}/" for number in range(1, 27)))
    for number in range(26):
        for name in "left", "right":
            (root / str(number) / name).symlink_to(root / str(number + 1))
    with pytest.raises(DataError, match="through links; the limit is 16"):
        open_unlabelled(root)


def test_empty_and_nested_folders_are_reported(data):
    source = learn(data("cat/indoors/old/a.png", "dog/a.png", "owl/"))
    assert labels(source) == ["cat", "dog"]
    assert source.notes[1:] == [
        "No class was made for 1 empty folder: 'owl'.",
        "Images in nested folders belong to the class above them: 'cat'.",
    ]


def test_untagged_images_are_counted_and_make_no_class(data):
    source = learn(data("cat/a.png", "no_label/b.png", "no_label/c.png"))
    assert labels(source) == ["cat"]
    assert source.notes[1:] == ["Skipped 2 untagged images in 'no_label', which is not a class."]
    assert labels(learn(data("has_label/a.png"))) == ["cat", "has_label", "no_label", "no_label"]


@pytest.mark.parametrize(("name", "kind"), [("1.dcm", "DICOM"), ("a.SVG", "SVG")])
def test_a_format_that_is_not_read_is_named(data, name, kind):
    path = data(f"cat/{name}", f"dog/{name}")
    for opener in learn, open_unlabelled:
        with pytest.raises(DataError, match=f"2 {kind} files.*To use one") as refusal:
            opener(path)
        assert "empty" not in str(refusal.value)


def test_names_stay_text(data):
    source = learn(data("1/a.JPG", "10/a b.Png", "2/猫.jpeg", "007/a.png", "ねこ 2 /a.png"))
    assert labels(source) == ["007", "1", "10", "2", "ねこ 2"]


def test_nfc_and_nfd_are_one_class(data):
    source = learn(data("café/a.png", unicodedata.normalize("NFD", "café/é.png")))
    assert labels(source) == ["café", "café"]


def test_a_lone_folder_of_folders_is_refused(folder):
    with pytest.raises(DataError, match="'pets' a wrapper or a class"):
        learn(folder("pets/cat/a.png", "pets/dog/a.png"))


def test_links_are_followed(folder, tmp_path):
    root, links = folder("cat/a.png"), tmp_path / "links"
    (links / "dog").mkdir(parents=True)
    (links / "lion").symlink_to(root / "cat")
    (links / "dog/a.png").symlink_to(root / "cat/a.png")
    assert labels(learn(links)) == ["dog", "lion"]


@pytest.mark.parametrize("target", ["..", "again"])
def test_a_loop_of_links_is_refused(folder, target):
    root = folder("cat/a.png")
    (root / "cat/again").symlink_to(target)
    with pytest.raises(DataError, match=r"again.*loop"):
        learn(root)


@pytest.mark.parametrize("link", ["cat/gone.png", "dog"])
def test_a_broken_link_is_an_unreadable_file(folder, link):
    root = folder("cat/a.png")
    (root / link).symlink_to("nowhere")
    errors = {
        image.name: image.error for image in decode(learn(root), Preprocessing(8)) if image.error
    }
    assert errors == {str(root / link): "the link is broken"}


@pytest.mark.parametrize("opener", [learn, open_unlabelled])
def test_a_missing_path_is_refused(tmp_path, opener):
    with pytest.raises(DataError, match="nowhere does not exist"):
        opener(tmp_path / "nowhere")
    with pytest.raises(DataError, match="path is empty"):
        opener("")


def test_one_image_is_not_labelled_data(folder):
    with pytest.raises(DataError, match="not labelled data"):
        learn(folder("a.png") / "a.png")


def test_prediction_finds_every_image(data):
    assert (
        labels(open_unlabelled(data("a.png", "train/b.png", "x/y/c.png", ".d.png"))) == [None] * 3
    )


def test_prediction_reports_a_missing_path_and_finishes(folder):
    root = folder("a.png", "more/b.png", "empty/")
    inputs = [root / "gone.png", root / "a.png", root / "empty", root / "more"]
    gone, first, empty, second = decode(open_unlabelled(inputs), Preprocessing(8))
    assert (gone.name, gone.error) == (str(root / "gone.png"), "does not exist")
    assert "no images" in empty.error
    assert [Path(first.name), Path(second.name)] == [root / "a.png", root / "more/b.png"]


def test_a_zips_wrapper_is_dropped_once(archive):
    source = learn(archive("pets/dog/a.png", "pets/cat/a.png", "__MACOSX/pets/._cat"))
    assert labels(source) == ["cat", "dog"]
    assert "Dropped the wrapper folder 'pets'." in source.notes
    assert next(iter(source)).name.endswith("x.zip: pets/cat/a.png")
    assert learn(archive("pets/train/cat/a.png", "pets/test/cat/a.png")).split == "train"
    assert labels(learn(archive("test/cat/a.png"))) == ["cat"]
    with pytest.raises(DataError, match="wrapper or a class"):
        learn(archive("all/pets/dog/a.png", "all/pets/cat/a.png"))


@pytest.mark.parametrize("encoding", [None, "cp437"])
def test_zip_names_without_the_utf8_flag(archive, encoding):
    name = "café".encode(encoding or "utf-8")
    path = archive("Q" * len(name) + "\\a.png")
    path.write_bytes(path.read_bytes().replace(b"Q" * len(name), name))
    assert labels(learn(path, columns=Columns(encoding=encoding))) == ["café"]


@pytest.mark.parametrize("has_unicode_path", [False, True])
def test_zip_names_in_another_code_page(tmp_path, png, has_unicode_path):
    name, path, entry = "圆形/a.png", tmp_path / "x.zip", zipfile.ZipInfo("QQQQ/a.png")
    field = struct.pack("<BL", 1, zlib.crc32(name.encode("gbk"))) + name.encode()
    entry.extra = (b"up" + struct.pack("<H", len(field)) + field) * has_unicode_path
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(entry, png())
    path.write_bytes(path.read_bytes().replace(b"QQQQ/a.png", name.encode("gbk")))
    assert labels(learn(path, columns=Columns(encoding="gbk"))) == ["圆形"]
    if has_unicode_path:
        assert labels(learn(path)) == ["圆形"]
    else:
        with pytest.raises(DataError, match="--encoding"):
            learn(path)


def test_a_teachable_machine_project(archive, tmp_path):
    path = archive("cat-!-0.jpg", "cat-!-1.jpg", "Class 2-!-0.jpg", "manifest.json")
    assert labels(learn(path.rename(tmp_path / "project.tm"))) == ["Class 2", "cat", "cat"]


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar"])
def test_a_tar_that_is_cut_anywhere_is_refused(folder, kind):
    root = folder("cat/a.png", "dog/b.png")
    (root / "dog/c.png").hardlink_to(root / "dog/b.png")
    path = Path(shutil.make_archive(root, kind, root))
    assert labels(learn(path)) == ["cat", "dog", "dog"]
    whole = path.read_bytes()
    for end in range(0, len(whole.rstrip(b"\0")), 256):
        path.write_bytes(whole[:end])
        with pytest.raises(DataError, match="damaged or not a tar"):
            learn(path)


@pytest.mark.parametrize(
    "entry", ["../a.png", "cat/../../a.png", "/a.png", "C:/a.png", "..\\a.png"]
)
def test_entries_outside_the_root_are_refused(archive, entry):
    with pytest.raises(DataError, match="outside its root"):
        learn(archive("cat/a.png", entry))


def test_damaged_and_encrypted_zips_are_refused(archive):
    path = archive("cat/a.png")
    whole = path.read_bytes()

    def flipped(at):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        return path

    [image] = decode(learn(flipped(100)), Preprocessing(8))
    assert "zip is damaged" in image.error
    with pytest.raises(DataError, match="encrypted"):
        learn(flipped(whole.index(b"PK\x01\x02") + 8))
    path.write_bytes(whole[:-30])
    with pytest.raises(DataError, match="damaged"):
        learn(path)


def test_deep_nesting_is_refused(data):
    with pytest.raises(DataError, match="levels of folders; the limit is 32"):
        learn(data("dog/a.png", "cat/" * 33 + "a.png"))


@pytest.mark.parametrize("limit", [limits.ARCHIVE_ENTRIES, limits.CLASSES])
def test_archive_limits_refuse_before_any_reading(archive, limit, monkeypatch):
    monkeypatch.setattr(limit, "most", 1)
    with pytest.raises(DataError, match=f"{limit.unit}; the limit is 1"):
        learn(archive("cat/a.png", "dog/a.png"))


def test_a_tar_that_swells_out_of_proportion_is_refused(folder, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_BYTES", 0)
    root = folder("cat/a.png")
    with (root / "cat/a.png").open("r+b") as file:
        file.truncate(3_000_000)
    with pytest.raises(DataError, match="bytes when unpacked; the limit is"):
        learn(shutil.make_archive(root, "bztar", root))


def test_a_huge_entry_is_not_unpacked(archive, monkeypatch):
    monkeypatch.setattr(limits.ENTRY_BYTES, "most", 10)
    [image] = decode(learn(archive("cat/a.png")), Preprocessing(8))
    assert "bytes when unpacked; the limit is 10" in image.error
