"""The papers' data sets, and where to find them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import huggingface_hub as hub

from budwood.data import Columns
from budwood.errors import DataError


@dataclass(frozen=True)
class Original:
    """A data set as its paper used it, and the nearest copy on the Hugging Face Hub."""

    train_images: int
    test_images: int
    repository: str | None
    folder: str = "*"  # of the repository's Parquet files
    test_split: str = "test"
    label_column: str | None = None
    lossless: bool = False


ORIGINALS = {
    "mnist": Original(60_000, 10_000, "ylecun/mnist", lossless=True),
    "cifar10": Original(50_000, 10_000, "uoft-cs/cifar10", lossless=True),
    "cifar100": Original(
        50_000, 10_000, "uoft-cs/cifar100", label_column="fine_label", lossless=True
    ),
    "mini-imagenet": Original(50_000, 10_000, "timm/mini-imagenet", test_split="validation"),
    "imagenet": Original(1_232_167, 49_000, "ILSVRC/imagenet-1k", test_split="validation"),
    # The sizes of these five are the Visual Decathlon's.
    "textures": Original(1_880, 1_880, "tanganke/dtd"),
    "gtsrb": Original(31_367, 7_842, "tanganke/gtsrb"),
    "svhn": Original(47_217, 26_040, "ufldl-stanford/svhn", folder="cropped_digits"),
    "ucf101": Original(7_629, 1_908, None),
    "flowers": Original(1_020, 1_020, "dpdl-benchmark/oxford_flowers102"),
    # The splits of Zhou et al. (2023), which keep a fifth of each for testing.
    "imagenet-r": Original(24_000, 6_000, None),
    "cub": Original(9_430, 2_358, None),
    "offices": Original(240, 390, None),  # our own sample of Office-Caltech
}


def locate(name: str, columns: Columns) -> tuple[Path, Columns]:
    """A path as it is, and a known set from BUDWOOD_DATA or else the Hub."""
    if (original := ORIGINALS.get(name)) is None:
        return Path(name), columns
    root = os.environ.get("BUDWOOD_DATA")
    if root and Path(root, name).exists():
        return Path(root, name), columns
    absent = f"The data set {name} is not in {root or 'BUDWOOD_DATA, which is not set'}"
    advice = (
        f"Set BUDWOOD_DATA to a folder in which {name}/ holds train.parquet and test.parquet, "
        "or train/ and test/ with a folder for each class."
    )
    if original.repository is None:
        raise DataError(f"{absent}, and budwood knows no copy on the Hub. {advice}")
    files = [f"{original.folder}/{split}-*.parquet" for split in ("train", original.test_split)]
    try:
        folder = hub.snapshot_download(
            original.repository, repo_type="dataset", allow_patterns=files
        )
    except Exception as error:  # A transfer that breaks off raises the HTTP client's own types.
        raise DataError(
            f"{absent}, and {original.repository} could not be downloaded from the Hugging Face "
            f"Hub ({type(error).__name__}). {advice}"
        ) from error
    return Path(folder), replace(columns, label=columns.label or original.label_column)
