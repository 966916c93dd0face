"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from budwood import atomic
from budwood.config import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE

ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
# Text, since a Path would take an empty argument for the current folder.
Data = Annotated[
    str,
    Argument(metavar="DATA", help="A folder of class folders, an archive or a table."),
]
Paths = Annotated[list[str], Argument(metavar="PATH", help="Images, folders, archives or tables.")]

Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, cuda:N or mps. Default: the best present.")
]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="CPU threads. Default: one for each core.")
]

Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over the Ray cluster at HOST:PORT, or 'auto'."),
]

Backbone = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A new model's backbone: a Hugging Face id, a folder or 'patches'. "
        f"Default: {DEFAULT_BACKBONE}.",
    ),
]
MovedBackbone = Annotated[
    str | None, Option(metavar="PATH", help="Where the model's backbone is, if it has moved.")
]
ImageSize = Annotated[
    int | None,
    Option(min=1, metavar="PX", help=f"A new model's image size. Default: {DEFAULT_IMAGE_SIZE}."),
]
TaskToTeach = Annotated[
    str | None,
    Option(metavar="NAME", help="The expert to make or extend. Default: chosen from the images."),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")]
Keep = Annotated[
    int | None,
    Option(
        min=0,
        metavar="N",
        help="Keep up to N small pictures a class, to train adapters on. 0 drops them. "
        "Default: as last given, at first 0.",
    ),
]
Normal = Annotated[
    str | None,
    Option(metavar="CLASS", help="The class of good parts. What is unlike them is marked unknown."),
]

TaskToAsk = Annotated[
    str | None, Option(metavar="NAME", help="The expert to ask. Default: chosen for each image.")
]
Fast = Annotated[
    bool, Option("--fast", help="Use lower precision, which may change scores slightly.")
]
UnknownRate = Annotated[
    float,
    Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="The share of taught images that may be marked unknown. "
        "A higher one catches more strangers.",
    ),
]
MaxAnomaly = Annotated[
    float | None,
    Option(
        metavar="X",
        help="Mark a good part unknown past this anomaly. Default: 1, at the default unknown rate.",
    ),
]

SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without images that cannot be read.")]
Labels = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="The table that labels DATA, or DATA itself for its folders' names."
    ),
]
Split = Annotated[str | None, Option(metavar="NAME", help="The split to read, if DATA has splits.")]
PathColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of images.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of labels.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="A manifest's separator: one character, or 'tab'.")
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="The folder that holds a table's images.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="Of a manifest, or of an archive's names, such as gbk or cp1251."),
]
ValueRange = Annotated[
    str | None,
    Option(
        "--range",
        metavar="LOW,HIGH",
        help="The black and white of images with more than 8 bits. Default: from the first ones.",
    ),
]


def inputs(paths: list[str]) -> str | list[str]:
    """A lone path that is missing is refused, where one of several is a bad image."""
    return paths[0] if len(paths) == 1 else paths


def parse_range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise BadParameter("give two numbers, as in 0,4095.", param_hint="--range") from None
    return low, high


def check_output_file(file: Path, option: str, *suffixes: str) -> None:
    """Refuses before the long work, and keeps `--csv *.jpg` from overwriting the first photo."""
    if file.suffix.lower() not in suffixes:
        raise BadParameter(f"{str(file)!r} does not end in {suffixes[0]}.", param_hint=option)
    if not file.parent.is_dir():
        raise BadParameter(f"there is no folder {str(file.parent)!r}.", param_hint=option)
    atomic.require_replaceable(file)
