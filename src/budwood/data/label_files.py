"""Finds out where the labels of a folder or an archive are: in its folders' names, or in files."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from budwood.data import formats, layout
from budwood.data.columns import Columns
from budwood.data.formats import has_suffix
from budwood.data.references import Index, Locator
from budwood.data.samples import Sample, Source
from budwood.data.splits import SplitRequest, is_split, split_in, split_note, words
from budwood.data.table_files import open_table, workbook_text
from budwood.data.tables import Manifest, Row, Table
from budwood.data.text import read_text, refuse_garbled
from budwood.data.tree import File, Parts, Tree, normal, stem
from budwood.errors import DataError
from budwood.wording import counted, listed

BINARY = (*formats.WORKBOOKS, *formats.PARQUET, ".mat", ".numbers", ".npy", ".pkl", ".arrow")
MAY_HOLD_LABELS = (*formats.TABLES, *BINARY, ".cls", ".yaml", ".yml")
MOST_TEXT = 1_000_000
SIDECARS = (".cls", ".json", ".txt", ".xml")
SPEAKS_OF_LABELS = re.compile(r"label|annot|truth|train[^/]*\.(csv|xls)", re.IGNORECASE)
LABEL_COLUMN = re.compile(
    r"label|annot|truth|class|categor|species|breed|diagnos|defect|grade|verdict", re.IGNORECASE
)
CONTAINERS = re.compile(
    r"(image|img|photo|picture|pic|frame|file|upload|jpe?g|png)s?|data|dataset|media|default"
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A table's row, with the file that it names."""

    sample: Sample
    file: str | None
    split: str | None
    table: str


def read_tree(tree: Tree, request: SplitRequest, columns: Columns) -> Source:
    """A table that lists the images gives the labels. Otherwise the class folders do."""
    try:
        by_folder, refusal = layout.labelled_images(tree, request), None
    except DataError as error:
        by_folder, refusal = Source.joined([]), error
    entries, notes, unread = _read_label_files(tree, columns)
    if entries and (columns.images or _overrule(entries, by_folder, tree)):
        return _from_tables(entries, notes, tree, request)

    classes = {sample.label for sample in by_folder if sample.label}
    notes = list(_doubts(unread, tree, classes))
    if refusal:
        raise refusal
    if columns.images:
        raise DataError(f"--images is for a table's images, and {tree.name} holds no such table.")
    refuse_garbled(sorted(classes), tree.guessed_encoding, f"A name in {tree.name}")
    return replace(by_folder, notes=[*by_folder.notes, *notes])


def require_class_folders(tree: Tree) -> None:
    """For a reader that goes by the folders' names alone."""
    paths = [(parts, file) for parts, file in tree.image_paths() if len(parts) > 1]
    samples = [Sample(file.name, normal(parts)[0], file.fetch) for parts, file in paths]
    entries, _, unread = _read_label_files(tree, Columns())
    if entries and _overrule(entries, Source(samples.__iter__, len(samples)), tree):
        raise DataError(
            f"The labels of {tree.name} are in {entries[0].table}, and --watch reads only the "
            "names of class folders. Leave it out."
        )
    if samples:
        list(_doubts(unread, tree, {str(sample.label) for sample in samples}))


def _read_label_files(
    tree: Tree, columns: Columns
) -> tuple[list[Entry], list[str], dict[Parts, tuple[File, str]]]:
    """The rows of the tables that list images, their notes, and why other files gave none."""
    files = {parts: file for parts, file in tree.other_paths() if _may_hold_labels(parts)}
    stems = {key for parts, _ in tree.image_paths() for key in _stems(parts)} if files else set()
    sidecars = {
        parts: files.pop(parts)
        for parts in list(files)
        if has_suffix(parts[-1], SIDECARS) and stem(parts[-1]) in stems
    }
    index, entries, notes, unread = Index(lambda: tree), [], [], {}

    def take(table: Table, parts: Parts, columns: Columns) -> None:
        home, split = parts[:-1], split_in(parts)
        locator = Locator(Path(tree.name, *home) if tree.on_disk else None, index, home, split)
        manifest = Manifest(table, columns, locator, labelled=True)
        rows = list(_entries(manifest, split))
        if not any(entry.file for entry in rows):
            raise DataError(f"{table.name} names no image that is here.{_first_fault(rows)}")
        entries.extend(rows)
        notes.extend(manifest.notes())

    if table := _sidecar_table(tree, sidecars, columns):
        take(table, (), Columns())
    elif sidecars:
        parts, file = next(iter(sidecars.items()))
        unread[parts] = file, f"{file.name} goes with an image, and has no class that can be read."
    # A refusal names the first, and a Kaggle download's test.csv never has labels.
    for parts, file in sorted(files.items(), key=lambda item: split_in(item[0]) == "test"):
        try:
            if not has_suffix(file.name, formats.TABLES):
                raise DataError(f"{file.name} is in a format that budwood does not read.")
            table = open_table(file, columns, labelled=True)
            if not {"score", "unknown"} <= set(table.header):  # our own predictions
                take(table, parts, columns)
        except DataError as error:
            unread[parts] = file, str(error)
    return entries, notes, unread


def _first_fault(entries: list[Entry]) -> str:
    try:
        for entry in entries[:1]:
            entry.sample.fetch()
    except DataError as error:
        return f" Of its first row: {error}."
    return ""


def _stems(image: Parts) -> tuple[str, str]:
    """WebDataset ends a name at its first dot, as in 1.left.jpg."""
    return stem(image[-1]), image[-1].partition(".")[0]


def _may_hold_labels(parts: Parts) -> bool:
    """A Kaggle download's sample_submission.csv has a made-up label for each test image."""
    return has_suffix(parts[-1], MAY_HOLD_LABELS) and "submission" not in parts[-1].casefold()


def _sidecar_table(tree: Tree, sidecars: dict[Parts, File], columns: Columns) -> Table | None:
    """WebDataset keeps the class of 1.jpg in 1.cls, or in 1.json."""

    def label(image: Parts) -> object:
        for name, suffix in product(_stems(image), (".cls", ".json")):
            if file := sidecars.get((*image[:-1], name + suffix)):
                if suffix == ".cls":
                    return read_text(file.read(), file.name, columns.encoding, ["utf_8"])[0]
                with suppress(ValueError, TypeError, RecursionError):
                    record = json.loads(file.read())
                    return next((record[k] for k in ("label", "cls", "class") if k in record), None)
        return None

    labels = {"/".join(parts): label(parts) for parts, _ in tree.image_paths()} if sidecars else {}
    if all(label is None for label in labels.values()):
        return None
    rows = [Row(number, cells) for number, cells in enumerate(labels.items(), start=1)]
    return Table(tree.name, ["path", "label"], rows.__iter__, unit="image")


def _entries(manifest: Manifest, split: str | None) -> Iterator[Entry]:
    has_splits = any(map(is_split, manifest.splits()))
    for row in manifest.table.rows():
        file = None
        with suppress(DataError):  # Its sample says so.
            file = _key(manifest.file_of(row).name)
        own_split = manifest.split_of(row) if has_splits else None
        yield Entry(manifest.sample(row), file, own_split or split, manifest.table.name)


def _overrule(entries: list[Entry], by_folder: Source, tree: Tree) -> bool:
    """Whether the tables know more than the folders. Where they only repeat them, they do not."""
    split = by_folder.split
    folders = {_key(sample.name): sample.label for sample in by_folder if sample.label}
    pairs = {
        (folders[entry.file], entry.sample.label): entry
        for entry in entries
        if entry.file in folders and entry.sample.label
    }
    differing = {pair: entry for pair, entry in pairs.items() if pair[0] != pair[1]}
    if differing and len(differing) < len(pairs):
        (folder, label), entry = next(iter(differing.items()))
        raise DataError(
            f"{entry.sample.name} is labelled '{label}', and lies in the class folder '{folder}'. "
            f"To use the table's labels, give the table. To use the folders', move it out of "
            f"{tree.name}."
        )
    has_splits = not split and len({entry.split for entry in entries} - {None}) > 1
    if not folders or has_splits or not (pairs or split):
        return True
    names, labels = {name for name, _ in pairs}, {label for _, label in pairs}
    is_one_to_one = 1 < len(names) == len(labels) == len(pairs)
    return bool(differing) and not (is_one_to_one and all(map(str.isdigit, labels)))


def _from_tables(
    entries: list[Entry], notes: list[str], tree: Tree, request: SplitRequest
) -> Source:
    tables = dict.fromkeys(entry.table for entry in entries)
    paths = {_key(file.name): parts for parts, file in tree.image_paths()}
    source = "a file beside each image" if tree.name in tables else listed(tables)
    notes = [f"Took the labels from {source}.", *notes]
    if unlisted := len(paths.keys() - {entry.file for entry in entries}):
        notes.append(f"Skipped {counted(unlisted, 'image')} that no table lists.")

    homes = [split_in(paths[entry.file][:-1]) for entry in entries if entry.file in paths]
    split = None
    if any(entry.split for entry in entries) or (all(homes) and len(set(homes)) > 1):
        claimed = {entry.file for entry in entries if entry.split} - {None}
        # What no table gives a split takes its folder's, or else is for training.
        entries = [
            replace(entry, split=entry.split or split_in(paths.get(entry.file or "", ())[:-1]))
            for entry in entries
            if entry.split or entry.file not in claimed
        ]
        splits = sorted({entry.split or "train" for entry in entries})
        split = request.choose(splits, tree.name)
        entries = [entry for entry in entries if (entry.split or "train") == split]
        notes.append(split_note(split, splits))
    else:
        request.accept_whole(tree.name)
    samples = list(_merged(entries))
    return Source(samples.__iter__, len(samples), notes, split)


def _merged(entries: list[Entry]) -> Iterator[Sample]:
    """One export is often saved in two formats."""
    first: dict[str, Entry] = {}
    for entry in entries:
        earlier = first.setdefault(entry.file, entry) if entry.file else entry
        if earlier.table == entry.table:
            yield entry.sample
        elif earlier.sample.label != entry.sample.label:
            raise DataError(
                f"Two tables disagree, at {earlier.sample.name} and at {entry.sample.name}. "
                "Give the one to use."
            )


def _doubts(unread: dict[Parts, tuple[File, str]], tree: Tree, classes: set[str]) -> Iterator[str]:
    """Refuses folders whose labels seem to be in a file that could not be read.

    Real class folders often come with a list of credits or a log, so it takes two signs of three:
    the file lists the images, it is called a table of labels, or the folders look like no classes.
    """
    names = {parts[-1] for parts, _ in tree.image_paths()} if unread else set()
    stems = set(map(stem, names))
    all_containers = all(map(_is_container, classes))
    has_container = all_containers or any(map(_is_container, classes))
    is_series = len(set(map(_series, classes))) == 1
    # Any log has numbers in it, so they are weak evidence against folders that look like classes.
    names |= {name for name in stems if has_container or not name.isdigit()}
    for parts, (file, reason) in unread.items():
        is_binary, text = has_suffix(file.name, BINARY), _text_of(file)
        cells = {cell.strip() for cell in re.split(r"""[\n,;\t"'<>]""", text.replace("\0", ""))}
        if not all_containers and classes <= cells:  # It names the same classes.
            continue
        tokens = {token for cell in cells for token in re.split(r"[\s/\\]", cell)}
        is_sidecar = stem(parts[-1]) in stems
        lists_images = is_sidecar or not names.isdisjoint(tokens)
        is_prose = has_suffix(file.name, (".txt",))
        has_header = has_suffix(file.name, (".csv", ".tsv", *formats.WORKBOOKS))
        header = text[:200].partition("\n")[0] * has_header
        title = "/".join(parts) + header * (not is_binary)
        speaks = SPEAKS_OF_LABELS.search(title) or (lists_images and LABEL_COLUMN.search(header))
        signs = (
            lists_images or is_binary,
            bool(speaks) or (all_containers and not is_prose),
            has_container or (is_series and lists_images and len(parts) == 1),
        )
        if sum(signs) > 1 and (classes or lists_images or not is_prose):
            way_out = " If the folders' names are the labels, move that file out." * bool(classes)
            raise DataError(
                f"The labels of {tree.name} seem to be in a file that cannot be used. "
                f"{reason}{way_out}"
            )
        if is_sidecar or (lists_images and not is_prose):
            yield f"The labels are the folders' names, not from {file.name}, which lists images."


def _text_of(file: File) -> str:
    """As much of its start as can be read."""
    with suppress(DataError):
        if has_suffix(file.name, formats.WORKBOOKS):
            return workbook_text(file)[:MOST_TEXT]
        if not has_suffix(file.name, BINARY):
            return file.read()[:MOST_TEXT].decode(errors="ignore")
    return ""


def _series(name: str) -> str:
    """The same for batch1 and batch2, and for seg_train and seg_test."""
    return "".join(part for part in re.split(r"[_ -]|(?<=\D)\d+", name) if not is_split(part))


def _is_container(name: str) -> bool:
    """As 'images' and 'train_images' are."""
    rest = [word for word in words(name) if not is_split(word)]
    return bool(rest) and all(map(CONTAINERS.fullmatch, rest))


def _key(name: str) -> str:
    return os.path.abspath(name)  # noqa: PTH100 (two links to one file are two rows)
