"""Lists a zip or a tar. Entries are read from it one at a time, and none is written out."""

import io
import struct
import tarfile
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from budwood.data import formats, limits
from budwood.data.text import read_text
from budwood.data.tree import File, Parts, Tree, is_hidden
from budwood.errors import DataError
from budwood.wording import cause

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800

Entry = tuple[str, Callable[[], bytes]]  # A folder's name ends in '/'.


def is_archive(path: Path) -> bool:
    return formats.has_suffix(path, formats.ZIPS + formats.TARS)


def list_archive(path: Path, encoding: str | None) -> Tree:
    is_zip = formats.has_suffix(path, formats.ZIPS)
    try:
        return _list_zip(path, encoding) if is_zip else _list_tar(path, encoding)
    except DataError:
        raise
    except Exception as error:  # Neither library has one type for a damaged file.
        kind = "zip" if is_zip else "tar"
        raise DataError(f"{path} is damaged or not a {kind}: {cause(error)}") from error


def _tree(path: Path, entries: Iterable[Entry]) -> Tree:
    root = Tree(str(path))
    named = ((name.replace("\\", "/"), read) for name, read in entries)
    for name, read in sorted(named, key=lambda entry: entry[0]):
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts or PureWindowsPath(name).is_absolute():
            raise DataError(f"{path} has an entry outside its root: {name}")
        limits.NESTING.check(len(parts) - 1, f"{path}: {name}")
        if any(map(is_hidden, parts)):
            root.hidden += not name.endswith("/")
        elif name.endswith("/"):
            _folder(root, parts)
        else:
            folder = _folder(root, parts[:-1])
            is_image = formats.has_suffix(name, formats.IMAGES)
            files = folder.images if is_image else folder.other_files
            files[parts[-1]] = File(f"{path}: {name}", read)
    return root


def _folder(root: Tree, parts: Parts) -> Tree:
    tree = root
    for depth, part in enumerate(parts, start=1):
        if part not in tree.folders:
            tree.folders[part] = Tree(f"{root.name}: {'/'.join(parts[:depth])}")
        tree = tree.folders[part]
    return tree


def _list_zip(path: Path, encoding: str | None) -> Tree:
    archive = ZipFile(path)  # It closes when the last of its samples is dropped.
    entries = archive.infolist()
    limits.ARCHIVE_ENTRIES.check(len(entries), str(path))
    limits.ARCHIVE_BYTES.check(sum(entry.file_size for entry in entries), str(path))
    if any(entry.flag_bits & ENCRYPTED_FLAG for entry in entries):
        raise DataError(f"{path} is encrypted. Unpack it and give the folder.")
    # macOS writes UTF-8 names without the flag that says so, and Windows its own code page.
    names = [_stored_name(entry) for entry in entries]
    raw = b"\0".join(name for name in names if isinstance(name, bytes))
    text, guess = read_text(raw, str(path), encoding, ["utf_8", "cp437"])
    decoded = iter(text.split("\0"))
    texts = (name if isinstance(name, str) else next(decoded) for name in names)
    readers = (partial(_unzip, archive, entry) for entry in entries)
    tree = _tree(path, zip(texts, readers, strict=True))
    tree.guessed_encoding = guess
    return tree


def _stored_name(entry: ZipInfo) -> str | bytes:
    """Bytes, where the zip does not say how they are encoded."""
    if entry.flag_bits & UTF8_FLAG:
        return entry.filename
    raw = entry.orig_filename.encode("cp437")
    # Info-ZIP's Unicode Path field, which zipfile reads only from Python 3.12.
    start = entry.extra.find(struct.pack("<BL", 1, zlib.crc32(raw)))
    if start >= 4 and entry.extra[start - 4 : start - 2] == b"up":
        [length] = struct.unpack_from("<H", entry.extra, start - 2)
        if name := entry.extra[start + 5 : start + length]:
            return name.decode()
    return raw.partition(b"\0")[0]


def _unzip(archive: ZipFile, entry: ZipInfo) -> bytes:
    limits.ENTRY_BYTES.check(entry.file_size, "the entry")
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile bounds no other's output
        raise DataError("the zip uses another method than Deflate: unpack it and give the folder")
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # Bounded, as the declared size may be false.
    except Exception as error:  # Each decompressor has its own type.
        raise DataError(f"the zip is damaged or unsupported here: {cause(error)}") from error


def _list_tar(path: Path, encoding: str | None) -> Tree:
    tar = _Tar(path, encoding or "utf_8")
    return _tree(path, ((m.name + "/" * m.isdir(), partial(tar.read, m)) for m in tar.members))


class _Tar:
    """A plain tar is opened for each read, so that a thousand shards hold no file open."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.lock = path, threading.Lock()
        self.inflated: IO[bytes] | None = None
        with tarfile.open(path, encoding=encoding) as archive:
            stream: IO[bytes] = archive.fileobj  # type: ignore[assignment]
            if not isinstance(stream, io.BufferedReader):
                stream = self.inflated = self._inflate(stream)
            stream.seek(0)
            with tarfile.TarFile(fileobj=stream, encoding=encoding) as plain:
                self.members: list[tarfile.TarInfo] = []
                for member in plain:
                    self.members.append(member)
                    limits.ARCHIVE_ENTRIES.check(len(self.members), str(path))
                stream.seek(plain.offset)  # tarfile takes a damaged header for the end.
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it is cut short, or a header is broken")
        self.files = {member.name: member for member in self.members if member.isreg()}

    def read(self, member: tarfile.TarInfo) -> bytes:
        member = self.files.get(member.linkname, member) if member.islnk() else member
        if not member.isreg() or member.issparse():
            raise DataError("the tar holds a link or special file here: unpack it, to follow links")
        limits.ENTRY_BYTES.check(member.size, "the entry")
        if self.inflated:
            with self.lock:
                self.inflated.seek(member.offset_data)
                return self.inflated.read(member.size)
        with self.path.open("rb") as file:
            file.seek(member.offset_data)
            return file.read(member.size)

    def _inflate(self, stream: IO[bytes]) -> IO[bytes]:
        """A compressed stream can only be read in order, and samples are wanted in any."""
        inflated = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, inflated.close)
        stream.seek(0)
        while block := stream.read(1 << 20):
            limits.ARCHIVE_BYTES.check(inflated.tell(), str(self.path))
            try:
                inflated.write(block)
            except OSError as error:
                where = tempfile.gettempdir()
                raise DataError(f"Cannot unpack {self.path} in {where}: {cause(error)}") from error
        return inflated
