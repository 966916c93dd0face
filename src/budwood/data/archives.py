"""Lists a zip or a tar. Entries are read from it one at a time, and none is written out."""

import io
import struct
import tarfile
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from budwood.data import formats, limits
from budwood.data.listing import File, Listing, Parts, decoded, is_hidden
from budwood.errors import DataError
from budwood.wording import cause

ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800

Entry = tuple[str, Callable[[], bytes]]  # A folder's name ends in '/'.


def is_archive(path: Path) -> bool:
    return formats.has_suffix(path, formats.ZIPS + formats.TARS)


def list_archive(path: Path, encoding: str | None) -> Listing:
    is_zip = formats.has_suffix(path, formats.ZIPS)
    try:
        return listing_of(str(path), (_zip_entries if is_zip else _tar_entries)(path, encoding))
    except DataError:
        raise
    except Exception as error:  # Neither library has one type for a damaged file.
        kind = "zip" if is_zip else "tar"
        raise DataError(f"{path} is damaged or not a {kind}: {cause(error)}") from error


def listing_of(archive: str, entries: Iterable[Entry]) -> Listing:
    found: dict[Parts, File | None] = {}
    hidden = 0
    for written, read in entries:
        name = written.replace("\\", "/")
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts or PureWindowsPath(name).is_absolute():
            raise DataError(f"{archive} has an entry outside its root: {name}")
        limits.NESTING.check(len(parts) - 1, f"{archive}: {name}")
        if any(map(is_hidden, parts)):
            hidden += not name.endswith("/")
        elif parts:
            found[parts] = None if name.endswith("/") else File(f"{archive}: {name}", read)
    return Listing.of(archive, None, found, hidden)


def _zip_entries(path: Path, encoding: str | None) -> Iterator[Entry]:
    archive = ZipFile(path)  # It closes when the last of its samples is dropped.
    entries = archive.infolist()
    limits.ARCHIVE_ENTRIES.check(len(entries), str(path))
    limits.unpacked(path.stat().st_size).check(sum(e.file_size for e in entries), str(path))
    if any(entry.flag_bits & ENCRYPTED_FLAG for entry in entries):
        raise DataError(f"{path} is encrypted. Unpack it and give the folder.")
    for entry in entries:
        if isinstance(name := _stored_name(entry), bytes):
            name = decoded(name, encoding, f"A name in {path}")
        yield name, partial(_unzip, archive, entry)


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


def _tar_entries(path: Path, encoding: str | None) -> Iterator[Entry]:
    tar = _Tar(path, encoding or "utf_8")
    return ((m.name + "/" * m.isdir(), partial(tar.read, m)) for m in tar.members)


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
            limits.unpacked(self.path.stat().st_size).check(inflated.tell(), str(self.path))
            try:
                inflated.write(block)
            except OSError as error:
                where = tempfile.gettempdir()
                raise DataError(f"Cannot unpack {self.path} in {where}: {cause(error)}") from error
        return inflated
