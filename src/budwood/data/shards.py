"""Reads a folder of Parquet or tar files as one data set, as the Hugging Face Hub lays them out."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from budwood.data.formats import has_suffix
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest, is_split, split_note
from budwood.data.tree import Tree
from budwood.errors import DataError
from budwood.wording import listed

NUMBERED_SHARD = re.compile(r"(\w+)-\d+-of-\d+")


def find_shards(tree: Tree, suffixes: tuple[str, ...]) -> list[Path]:
    """The files of one kind under a folder, relative to it, with 'part-2' before 'part-10'."""
    shards = [Path(*parts) for parts, file in tree.other_paths() if has_suffix(file.name, suffixes)]
    return sorted(shards, key=lambda shard: re.sub(r"\d+", lambda n: n[0].zfill(20), str(shard)))


def has_splits(shards: list[Path]) -> bool:
    return any(is_split(_split_of(shard)) for shard in shards)


def read_split(
    folder: Path,
    shards: list[Path],
    request: SplitRequest,
    read: Callable[[list[Path], SplitRequest | None], Source],
) -> Source:
    """Where the files' names have no splits, the request goes on to `read`."""
    splits = sorted({_split_of(shard) for shard in shards})
    if not has_splits(shards) and request.name not in splits:
        return read([folder / shard for shard in shards], request)
    split = request.choose(splits, folder)
    chosen = [shard for shard in shards if _split_of(shard) == split]
    if len(homes := sorted({_data_set_of(shard) for shard in chosen})) > 1:
        raise DataError(f"{folder} holds several data sets, in {listed(homes)}. Give one of them.")
    source = read([folder / shard for shard in chosen], None)
    return replace(source, notes=[split_note(split, splits)], split=split)


def _split_of(shard: Path) -> str:
    """'train' for train/0000, data/train-00000-of-00002, mnist-train or train itself."""
    for folder in reversed(shard.parent.parts):
        if is_split(name := folder.removeprefix("partial-")):
            return name
    if numbered := NUMBERED_SHARD.match(shard.stem):
        return numbered[1]
    return next(filter(is_split, re.findall(r"[a-zA-Z]+", shard.stem)), shard.stem)


def _data_set_of(shard: Path) -> str:
    """The folder above any that names a split, under which a split may be partitioned freely."""
    parts = shard.parent.parts
    depth = next((i for i, part in enumerate(parts) if is_split(part)), len(parts))
    return str(Path(*parts[:depth]))
