import json
import pickle
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from budwood.data import (
    Columns,
    Preprocessing,
    decode,
    native_size,
    open_labelled,
    open_unlabelled,
    other_split,
)
from budwood.errors import DataError, OutOfReachError


@pytest.fixture
def parquet(folder, png):
    def parquet(name="train.parquet", *, names=None, **columns):
        if len(columns) == 1 and "label" in columns:
            columns["image"] = [png()] * len(columns["label"])
        table = pa.table(columns)
        if names:
            stored = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
            table = table.replace_schema_metadata({"huggingface": json.dumps(stored)})
        path = folder() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path)
        return path

    return parquet


def learn(data, **options):
    return open_labelled(data, purpose="learn", **options)


def results(source):
    return [image.error or image.label for image in decode(source, Preprocessing(8))]


def test_bytes_paths_and_records_give_one_image(parquet, folder, png):
    folder("a.png")
    content = png("a.png")
    cells = [content, "a.png", {"bytes": content, "path": "x"}, {"bytes": None, "path": "a.png"}]
    [expected] = decode(open_unlabelled(content), Preprocessing(8))
    for cell in cells:
        [image] = decode(learn(parquet(File=[cell], Class=["cat"], width=[1.5])), Preprocessing(8))
        assert (image.digest, image.label) == (expected.digest, "cat")
        assert image.name.endswith("train.parquet row 1")


def test_labels_are_names_stored_names_or_digits(parquet):
    assert results(learn(parquet(label=[" 007", "NA"]))) == ["007", "NA"]
    assert results(learn(parquet(label=pa.array(["b", "a"]).dictionary_encode()))) == ["b", "a"]
    assert results(learn(parquet(label=[1, 0], names=["cat", "dog"]))) == ["dog", "cat"]
    assert results(learn(parquet(label=[10, 2]))) == ["10", "2"]


def test_bad_rows_keep_their_place(parquet, png):
    path = parquet(
        image=[png(), png(), png(), None, png()], label=[None, -1, 1, 0, 0], names=["cat"]
    )
    assert results(learn(path)) == [
        "the label is null",
        "label -1 is not one of the 1 named classes",
        "label 1 is not one of the 1 named classes",
        "the image is null",
        "cat",
    ]


@pytest.mark.parametrize("label", [1.0, [1], None, True])
def test_other_label_types_are_refused_but_can_be_predicted(parquet, label):
    path = parquet(label=[label])
    with pytest.raises(DataError, match="Labels must be text or integers"):
        learn(path)
    assert results(open_unlabelled(path)) == [None]


def test_columns_are_named_as_in_a_manifest(parquet, png):
    path = parquet(img=[png()], fine_label=["oak"], coarse_label=["tree"])
    with pytest.raises(DataError, match="no label column: found 'img', 'fine_label'"):
        learn(path)
    assert results(learn(path, columns=Columns(label="fine_label"))) == ["oak"]
    with pytest.raises(DataError, match="Images must be"):
        learn(parquet(image=[[0, 255]], label=["cat"]))


def test_damage_is_refused(parquet):
    path = parquet(label=["cat"])
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    with pytest.raises(DataError, match="damaged"):
        learn(path)
    path.write_bytes(whole[:4] + b"\xff" * 40 + whole[44:])
    with pytest.raises(DataError, match="damaged"):
        list(learn(path))


@pytest.mark.parametrize(
    "layout",
    [
        "data/{split}-0000{n}-of-00002.parquet",
        "plain_text/{split}-0000{n}-of-00002-9f3c.parquet",
        "default/{split}/000{n}.parquet",
        "default/partial-{split}/000{n}.parquet",
        "pets_{split}{n}.parquet",
        "data/pets_{split}-0000{n}-of-00002.parquet",
    ],
)
def test_shards_are_one_data_set_by_split(parquet, folder, layout):
    for split, n in ("train", 1), ("train", 0), ("validation", 0):
        parquet(layout.format(split=split, n=n), label=[f"{split} {n}"])
    root = folder("assets/figure.png")
    assert (learn(root).count, results(learn(root))) == (2, ["train 0", "train 1"])
    assert open_labelled(root, purpose="evaluate").split == "validation"
    assert other_split(root, "test") is None


def test_shards_without_splits_are_read_in_number_order(parquet, folder):
    for n in 10, 2:
        parquet(f"part-{n}.parquet", label=[n])
    assert results(learn(folder())) == ["2", "10"]
    assert results(open_unlabelled(folder())) == [None, None]


def test_a_split_of_another_name_is_kept_apart(parquet, folder):
    for split in "train", "train_extra":
        parquet(f"{split}-00000-of-00001.parquet", label=[split])
    assert results(learn(folder())) == ["train"]
    assert results(learn(folder(), split="train_extra")) == ["train_extra"]


def test_numbered_shards_of_unknown_splits_are_not_merged(parquet, folder):
    for split in "fit", "check":
        parquet(f"{split}-00000-of-00001.parquet", label=[split])
    with pytest.raises(DataError, match="no train split, only 'check', 'fit'"):
        learn(folder())


def test_a_small_file_of_countless_rows_is_refused(parquet):
    column = pa.repeat("a", 3_000_000)
    with pytest.raises(DataError, match="bytes when unpacked; the limit is"):
        learn(parquet(image=column, label=column))


def test_several_data_sets_are_refused(parquet, folder):
    for name in "cropped", "full":
        parquet(f"{name}/train.parquet", label=[1])
    with pytest.raises(DataError, match="several data sets, in 'cropped', 'full'"):
        learn(folder())


def test_a_stray_table_does_not_hide_class_folders(parquet, folder):
    parquet("metadata.parquet", label=["table"])
    assert results(learn(folder("cat/a.png"))) == ["cat"]


def test_memory_does_not_grow_with_one_large_row_group(tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.bytes(4000) for _ in range(8000)]
    table = pa.table({"image": images, "label": ["x"] * len(images)})
    pq.write_table(table, tmp_path / "big.parquet", write_batch_size=100)
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in learn(tmp_path / "big.parquet"))
    assert peak - before < table.nbytes / 3


def test_real_benchmark_files(benchmark_data):
    source = open_labelled(benchmark_data / "cifar10", purpose="evaluate")
    assert (source.count, source.split, native_size(source)) == (10_000, "test", 32)
    assert {"airplane", "truck"} < set(results(islice(source, 200)))


def test_a_files_own_checksums_are_checked(png, tmp_path):
    table, path = pa.table({"image": [png()], "label": ["kitten"]}), tmp_path / "a.parquet"
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"kitten", b"mitten"))
    with pytest.raises(DataError, match=r"damaged.*checksum"):
        results(learn(path))


def test_a_table_of_scores_does_not_hide_the_class_folders(folder):
    root = folder("cat/a.png", "dog/b.png")
    pq.write_table(pa.table({"loss": [0.1]}), root / "train_log.parquet")
    assert [sample.label for sample in open_labelled(root, purpose="learn")] == ["cat", "dog"]


def test_only_the_row_groups_of_wanted_rows_are_read(tmp_path, png, monkeypatch):
    images, splits = [png(row) for row in range(40)], ["train", "test"] * 20
    table = pa.table({"image": images, "label": ["cat"] * 40, "split": splits})
    pq.write_table(table, path := tmp_path / "all.parquet", row_group_size=10)
    source, groups, read = learn(path), [], pq.ParquetFile.iter_batches

    def noted(file, size, row_groups, *rest, **options):
        groups.extend(row_groups)
        return read(file, 3, row_groups, *rest, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", noted)
    shard = pickle.loads(pickle.dumps(source.located.at(np.array([1, 4, 17]))))
    assert [(each.name, each.fetch()) for each in shard] == [
        (f"{path} row {row + 1}", images[row]) for row in (2, 8, 34)
    ]
    assert groups == [0, 3] and shard.name(2) == f"{path} row 35"


def test_another_machine_leaves_a_row_that_names_a_file_to_this_one(parquet, png):
    images = [{"bytes": png(), "path": None}] * 100 + [{"bytes": None, "path": "far.png"}]
    path = parquet(image=images, label=["cat"] * 101)
    path.with_name("far.png").write_bytes(png(1))
    shard = learn(path).located.at(np.array([100]))
    assert [sample.fetch() for sample in shard] == [path.with_name("far.png")]
    with pytest.raises(OutOfReachError, match="row 101 names another file"):
        list(decode(pickle.loads(pickle.dumps(shard)), Preprocessing(8)))
