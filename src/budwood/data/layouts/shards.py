"""A folder of Parquet or tar files as one data set, as the Hugging Face Hub lays them out."""

import re
from functools import partial
from pathlib import Path

from budwood.data import formats, layouts
from budwood.data.layouts.claim import Claim, Search
from budwood.data.listing import File, Listing, Parts, stem
from budwood.data.samples import Source
from budwood.data.splits import SplitRequest, is_split, split_in, standard, words
from budwood.data.tables.manifest import Manifest, read_manifests
from budwood.data.tables.parquet import holds_images, parquet_table
from budwood.errors import DataError
from budwood.wording import listed

NUMBERED_SHARD = re.compile(r"(.+?)-\d+-of-\d+")


def recognise(search: Search) -> Claim | None:
    listing = search.listing
    if shards := [p for p in in_order(listing) if is_parquet_shard(listing.others[p], search)]:
        is_stray = search.by_folder and not shards[1:] and not is_split(_splits(shards)[shards[0]])
        return None if is_stray else Claim("the Parquet files", partial(_read, search, shards))
    shards = [path for path in in_order(listing) if formats.has_suffix(path[-1], formats.TARS)]
    if shards and listing.folder and not listing.images:
        return Claim("the tar files", partial(_read, search, shards))
    return None


def in_order(listing: Listing) -> list[Parts]:
    """The Parquet and tar files, with 'part-2' before 'part-10'."""
    kinds = formats.PARQUET + formats.TARS
    paths = (path for path in listing.others if formats.has_suffix(path[-1], kinds))
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), "/".join(path)))


def is_parquet_shard(file: File, search: Search) -> bool:
    """Beside images, a Parquet file that only names them is a table of their labels."""
    is_parquet = formats.has_suffix(file.name, formats.PARQUET)
    return is_parquet and (not search.listing.images or holds_images(file, search.columns))


def _read(search: Search, shards: list[Parts], request: SplitRequest) -> Source:
    splits, where = _splits(shards), search.listing.name
    names = sorted(set(splits.values()))
    # The Hub numbers the shards of each split, whatever it is called.
    are_numbered = len(names) > 1 and all(NUMBERED_SHARD.match(path[-1]) for path in shards)
    if not (any(map(is_split, names)) or are_numbered or request.name in names):
        return _joined(search, shards, request, request)
    split = request.choose(names, where)
    chosen = [path for path in shards if splits[path] == split]
    if len(homes := sorted(set(map(_data_set_of, chosen)))) > 1:
        raise DataError(f"{where} holds several data sets, in {listed(homes)}. Give one of them.")
    return _joined(search, chosen, None, SplitRequest(request.purpose)).as_split(split, names)


def _joined(
    search: Search, shards: list[Parts], of_rows: SplitRequest | None, of_tar: SplitRequest
) -> Source:
    files, columns = search.listing.others, search.columns
    if formats.has_suffix(shards[0][-1], formats.TARS):
        tars = (layouts.listing_at(Path(files[path].name), columns) for path in shards)
        return Source.joined([layouts.read(tar, of_tar, columns) for tar in tars])
    tables = {path: parquet_table(files[path], columns, labelled=True) for path in shards}
    manifests = [Manifest(t, columns, search.locator(p), labelled=True) for p, t in tables.items()]
    return read_manifests(manifests, of_rows)


def _splits(shards: list[Parts]) -> dict[Parts, str]:
    """'train' for train/0000, pets_train-00000-of-00002 or mnist-train."""
    numbered = {path: found[1] for path in shards if (found := NUMBERED_SHARD.match(path[-1]))}
    plain = {standard(name) for name in numbered.values() if is_split(name)}

    def split_of(path: Parts) -> str:
        name = numbered.get(path) or stem(path[-1])
        if folder := next(filter(is_split, reversed(path[:-1])), None):
            return folder
        if path in numbered and split_in([name]) in plain:  # train_extra is not train
            return name
        return next(filter(is_split, words(" ".join([name, *reversed(path[:-1])]))), name)

    return {path: split_of(path) for path in shards}


def _data_set_of(shard: Parts) -> str:
    """The folder above any that names a split, under which a split may be partitioned freely."""
    depth = next((at for at, name in enumerate(shard[:-1]) if split_in([name])), -1)
    return str(Path(*shard[:depth]))
