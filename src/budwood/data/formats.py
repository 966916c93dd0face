"""What a file's name says that it holds."""

from collections import Counter
from collections.abc import Iterable, Iterator

from budwood.wording import counted

IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
)
# Ours, which a search for images passes over.
HEAT_MAP_SUFFIX, DRAWING_SUFFIX = ".heatmap.png", ".boxes.jpg"
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".mts", ".3gp")
TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
JSON_TABLES = (".json", ".labels", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLES = (*TEXT_TABLES, *JSON_TABLES, *WORKBOOKS, *PARQUET, ".xml")
ZIPS = (".zip", ".tm")
TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

TO_PNG = "convert it to PNG or JPEG"
# Formats that people bring and budwood does not read, each with its suffixes and the way forward.
UNREAD = {
    "DICOM": ((".dcm", ".dicom", ".ima"), "convert it to 16-bit PNG or TIFF, as dcm2pnm does"),
    "NIfTI": ((".nii", ".nii.gz"), "save its slices as TIFF"),
    "video": (VIDEOS, "give it to `predict` by name or with --fps, or put it in a class folder"),
    "camera raw": (
        (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
        "develop it to JPEG or TIFF",
    ),
    "JPEG 2000": ((".jp2", ".j2k"), TO_PNG),
    "JPEG XL": ((".jxl",), TO_PNG),
    "OpenEXR": ((".exr",), "convert it to TIFF"),
    "Photoshop": ((".psd",), TO_PNG),
    "SVG": ((".svg",), TO_PNG),
    "PDF": ((".pdf",), "save its pages as PNG"),
    "7-Zip or RAR": ((".7z", ".rar"), "unpack it and give the folder"),
}


def has_suffix(name: object, suffixes: tuple[str, ...]) -> bool:
    return str(name).lower().endswith(suffixes)


def unread_format(name: object, head: bytes = b"") -> str | None:
    """`head` is the start of the file, for formats that often come with no name or suffix."""
    if head[128:132] == b"DICM":
        return "DICOM"
    if head[4:11] in (b"ftypiso", b"ftypmp4", b"ftypqt ") or head[8:12] == b"AVI ":
        return "video"
    return next((kind for kind, (ends, _) in UNREAD.items() if has_suffix(name, ends)), None)


def not_read(kind: str) -> str:
    return f"budwood does not read {kind} files{' here' * (kind == 'video')}: {UNREAD[kind][1]}"


def unread_notes(names: Iterable[str]) -> Iterator[str]:
    for kind, count in Counter(filter(None, map(unread_format, names))).items():
        found = counted(count, f"{kind} file")
        yield f"Found {found}, which budwood did not read. To use one, {UNREAD[kind][1]}."
