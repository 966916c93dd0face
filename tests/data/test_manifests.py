import unicodedata

import pytest

from budwood.data import Columns, Preprocessing, decode, limits, open_labelled, open_unlabelled
from budwood.errors import DataError
from budwood.wording import as_cell


@pytest.fixture
def manifest(folder):
    """Opens `text` as a manifest that lies beside a.png, b.png and two more."""
    path = (
        folder("a.png", "b.png", "sub/c, d.png", unicodedata.normalize("NFD", "é.png")) / "list.csv"
    )

    def manifest(text, saved_as="utf-8", purpose="learn", split=None, **columns):
        path.write_bytes(text.encode(saved_as))
        return open_labelled(path, purpose=purpose, split=split, columns=Columns(**columns))

    return manifest


def rows(source):
    """Each row's name after the manifest's, and its error or else its label."""
    images = list(decode(source, Preprocessing(8)))
    assert len(images) == source.count
    return [(image.name.partition("list.csv ")[2], image.error or image.label) for image in images]


def labels(source):
    return [label for _, label in rows(source)]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,cat\nb.png,dog",
        "path;label\r\na.png;cat\r\nb.png;dog\r\n",
        "path\tlabel\ra.png\tcat\rb.png\tdog\r",
        '"path";"label"\n"a.png";"cat"\n"b.png";"dog"\n',
        ' Class , notes ,FILE NAME \n cat , "x,\ny", a.png\ndog,,b.png\n',
        "image,category,split\na.png,cat,train\nb.png,dog,train\n",
        "image,category,split\na.png,cat,0\nb.png,dog,1\n",
        "id,target\na,cat\nb,dog\n",
        "filename, dog, cat\na.png, 0, 1\nb.png, 1.0, 0.0\n",
        "path,label\na.png,['cat']\nb.png,dog\n",
        pytest.param("path,label,note\na.png,cat," + "x" * 200_000 + "\nb.png,dog,", id="long"),
        'My pets, 2026\n"Listed" by path\n\nfile,label\na.png,cat\nb.png,dog\n',
        "sep=;\npath;label\na.png;cat\n;\n\n \nb.png;dog\n",
    ],
)
def test_spellings_of_one_table(manifest, text):
    assert labels(manifest(text)) == ["cat", "dog"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_needs_no_option(manifest, encoding):
    assert labels(manifest("path,label\r\na.png,kočka\r\n", encoding)) == ["kočka"]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("gbk", "圆形"),
        ("cp932", "ねこ"),
        ("cp1250", "kočka"),
        ("cp1251", "круг"),
        ("cp1252", "café"),
        ("utf-16", "cat"),
    ],
)
def test_another_encoding_needs_the_option(manifest, encoding, label):
    text = f"path,label\na.png,{label}\n"
    with pytest.raises(DataError, match="--encoding"):
        manifest(text, encoding)
    assert labels(manifest(text, encoding, encoding=encoding)) == [label]


def test_a_wrong_encoding_is_named(manifest):
    for encoding in "ascii", "klingon":
        with pytest.raises(DataError, match=f"cannot be read as {encoding}"):
            manifest("path,label\na.png,café", encoding=encoding)
    assert labels(manifest("path,label\na.png,café", "utf-8-sig", encoding="utf-8")) == ["café"]


@pytest.mark.parametrize(
    "text",
    [
        "split,path,label\ntrain,a.png,cat\ntest,b.png,dog\n,é.png,owl",
        "path,label,Subset\na.png,cat,TRAIN\nb.png,dog,testing\né.png,owl,Training",
        "training,a.png,cat\ntest,b.png,dog\nUNASSIGNED,é.png,owl",
        "a.png,cat\ntest,b.png,dog\né.png,owl,",
        "path,label,split\na.png,cat,ｔｒａｉｎ.\nb.png,dog,eval\né.png,owl,",
    ],
)
def test_a_split_column_keeps_test_rows_out(manifest, text):
    assert labels(manifest(text)) == ["cat", "owl"]
    assert manifest(text).notes == ["Read the split 'train', not 'test'."]
    assert labels(manifest(text, purpose="evaluate")) == ["dog"]
    assert labels(manifest(text, split="test")) == ["dog"]
    with pytest.raises(DataError, match="no val split"):
        manifest(text, split="val")


def test_a_column_for_each_class_must_mark_one(manifest):
    text = ",filename,cat,dog,Unlabeled\n1,a.png,1,1,0\n2,b.png,0,0,1\n3,é.png,0,1,0\n4,a.png,?,1,0"
    several, none, one, odd = labels(manifest(text))
    assert odd == "the column 'cat' holds neither 0 nor 1"
    assert ("several labels" in several, none, one) == (True, "the label is empty", "dog")


def test_an_unclear_separator_needs_the_option(manifest):
    text = "path,label,x;path;label\na.png,cat,x;b.png;dog\n"
    with pytest.raises(DataError, match="could be ',' or ';'"):
        manifest(text)
    assert labels(manifest(text, separator=";")) == ["dog"]
    assert labels(manifest("path|label\na.png|cat", separator="|")) == ["cat"]
    assert labels(manifest("path\tlabel\na.png\tcat", separator="tab")) == ["cat"]
    with pytest.raises(DataError, match="one character"):
        manifest(text, separator="comma")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,cat\nb.png,dog", r"line 1 has no path column: found 'a.png', 'cat'.*add a header"),
        ("Pets\npath;breed\na.png;cat", r"line 2 has no label column: found 'path', 'breed'"),
        ("path,label,class\na.png,cat,pet", "rival label columns, 'label', 'class'"),
        ("path,Path,label\na.png,b.png,cat", "rival path columns"),
        ("path,label\n", "no images"),
        ("", "is empty"),
    ],
)
def test_unclear_headers_are_refused(manifest, text, message):
    with pytest.raises(DataError, match=message):
        manifest(text)


def test_options_name_the_columns(manifest):
    assert labels(manifest("path,label,class\na.png,cat,pet", label="class")) == ["pet"]
    assert labels(manifest("Photo,Breed\na.png,manx", path="photo", label="breed")) == ["manx"]
    with pytest.raises(DataError, match="expected 'breed'"):
        manifest("path,label\na.png,cat", label="breed")


def test_messages_keep_true_line_numbers(manifest):
    source = manifest('Pets\n\npath,label,note\n,,\na.png,cat,"two\nlines"\n\nb.png,,\n')
    assert rows(source) == [("line 5: a.png", "cat"), ("line 8: b.png", "the label is empty")]


def test_paths_start_at_the_manifests_folder(manifest, folder):
    paths = ['"sub/c, d.png"', '".\\sub\\c, d.png"', "../data/a.png", folder() / "b.png", "é.png"]
    assert labels(manifest("path,label\n" + "".join(f"{p},x\n" for p in paths))) == ["x"] * 5


def test_a_name_that_was_guarded_for_a_spreadsheet_is_the_name(manifest):
    names = ["-5 °C", "+ve", "@home", "'tis"]
    assert (
        labels(manifest("path,label\n" + "".join(f"a.png,{as_cell(n)}\n" for n in names))) == names
    )


def test_labels_are_literal(manifest):
    written = ["NA", "null", "007", "7", "1.0", "=1+1", "[other]"]
    assert labels(manifest("path,label\n" + "".join(f"a.png, {w} \n" for w in written))) == written
    assert labels(manifest("path,label\na.png,cafe\u0301")) == ["café"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("gone.png,cat", "no such file"),
        ("x" * 5000 + ",cat", "no such file"),
        ("Z:\\photos\\a.png,cat", "drive Z: is not on this machine"),
        ("https://example.invalid/a.png,cat", "nothing is fetched"),
        ("sub,cat", "not a regular file"),
        (",cat", "path is empty"),
        ("a.png, ", "label is empty"),
        ("a.png," + "x" * 1001, "the limit is 1,000"),
        ("a.png", "1 field, and the header has 2"),
        ("a.png,cat,dog", "3 fields"),
        ('"a".png,cat', "bad quoting"),
        ("a.png,\"['cat', 'dog']\"", "several labels, 'cat', 'dog'"),
        ('a.png,"{""choices"": [""cat"", ""dog""]}"', "several labels, 'cat', 'dog'"),
        ('a.png,"[{""x"": 1}]"', "the label is a dict"),
        ('"c, d.png",cat', "no such file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_keeps_its_place(manifest, row, cause):
    before, (name, error), after = rows(manifest(f"path,label\na.png,cat\n{row}\nb.png,dog\n"))
    assert (before[1], after[1]) == ("cat", "dog")
    assert name.startswith("line 3")
    assert cause in error


def test_an_unclosed_quote_does_not_swallow_rows_in_silence(manifest):
    [(name, error)] = rows(manifest('path,label,note\na.png,cat,"oops\nb.png,dog,\n'))
    assert name == "line 2"
    assert "to line 3" in error


@pytest.mark.parametrize("text", ["path\na.png\nb.png", "label;file\n;a.png\ncat;b.png"])
def test_prediction_needs_no_labels(folder, text):
    path = folder("a.png", "b.png") / "list.csv"
    path.write_text(text)
    files = [str(path.with_name(name)) for name in ("a.png", "b.png")]
    assert [sample.name for sample in open_unlabelled(path)] == files


def test_a_huge_manifest_is_refused(manifest, monkeypatch):
    monkeypatch.setattr(limits.MANIFEST_BYTES, "most", 10)
    with pytest.raises(DataError, match="the limit is 10"):
        manifest("path,label\na.png,cat")
