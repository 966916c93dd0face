"""Lists a zip. Entries are read from it one at a time, and nothing is unpacked to disk."""

from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from budwood.data import limits
from budwood.data.text import read_text
from budwood.data.tree import File, Tree, is_hidden, is_image
from budwood.errors import DataError
from budwood.wording import cause

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800


def list_archive(path: Path) -> Tree:
    try:
        archive = ZipFile(path)  # It closes when the last of its samples is dropped.
    except Exception as error:  # zipfile has no one type for a damaged file.
        raise DataError(f"{path} is damaged or not a zip: {cause(error)}") from error
    entries = archive.infolist()
    limits.ARCHIVE_ENTRIES.check(len(entries), str(path))
    limits.ARCHIVE_BYTES.check(sum(entry.file_size for entry in entries), str(path))

    root = Tree(str(path))
    for name, entry in sorted(zip(_names(entries, path), entries, strict=True), key=lambda e: e[0]):
        parts = PurePosixPath(name).parts
        if entry.flag_bits & ENCRYPTED_FLAG:
            raise DataError(f"{path} is encrypted. Unpack it and give the folder.")
        if name.startswith("/") or ".." in parts or PureWindowsPath(name).is_absolute():
            raise DataError(f"{path} has an entry outside its root: {name}")
        limits.NESTING.check(len(parts) - 1, f"{path}: {name}")
        if any(map(is_hidden, parts)):
            root.hidden += not name.endswith("/")
        elif name.endswith("/"):
            _folder(root, parts)
        elif is_image(name):
            image = File(f"{path}: {name}", partial(_read, archive, entry))
            _folder(root, parts[:-1]).images.append(image)
        else:
            _folder(root, parts[:-1]).other_files.append(name)
    return root


def _names(entries: list[ZipInfo], path: Path) -> list[str]:
    # macOS writes UTF-8 names without the flag that says so, and zipfile takes them for cp437.
    raw = [entry.filename.encode("cp437") for entry in entries if not entry.flag_bits & UTF8_FLAG]
    unflagged = iter(read_text(b"\0".join(raw), ["utf_8", "cp437"], str(path))[0].split("\0"))
    names = (e.filename if e.flag_bits & UTF8_FLAG else next(unflagged) for e in entries)
    return [name.replace("\\", "/") for name in names]


def _folder(root: Tree, parts: tuple[str, ...]) -> Tree:
    tree = root
    for depth, part in enumerate(parts, start=1):
        if part not in tree.folders:
            tree.folders[part] = Tree(f"{root.name}: {'/'.join(parts[:depth])}")
        tree = tree.folders[part]
    return tree


def _read(archive: ZipFile, entry: ZipInfo) -> bytes:
    limits.ENTRY_BYTES.check(entry.file_size, "the entry")
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile bounds no other's output
        raise DataError("the zip uses another method than Deflate: unpack it and give the folder")
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # Bounded, as the declared size may be false.
    except Exception as error:  # Each decompressor has its own type.
        raise DataError(f"the zip is damaged or unsupported here: {cause(error)}") from error
