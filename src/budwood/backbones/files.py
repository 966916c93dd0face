"""Finding a backbone's files: in a folder, in the Hugging Face cache, or last of all on the Hub."""

from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError

from budwood.errors import BackboneError
from budwood.paths import expanded

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"


def full_name(name: str) -> str:
    """A folder's absolute path, which finds it again from anywhere; any other name as it is."""
    folder = expanded(name)
    return str(folder.resolve()) if name and folder.is_dir() else name


def find(name: str, filename: str) -> Path | None:
    """The path of one file, or None if the backbone has no such file."""
    if Path(name).is_absolute() and Path(name).is_dir():
        path = Path(name, filename)
        return path if path.is_file() else None
    try:
        cached = hub.try_to_load_from_cache(name, filename)
        if cached is hub._CACHED_NO_EXIST:
            return None
        return Path(cached or hub.hf_hub_download(name, filename))
    except RemoteEntryNotFoundError:
        return None
    except HFValidationError as error:
        raise BackboneError(
            f"The backbone {name!r} is neither a folder nor a Hugging Face id. "
            "If its folder has moved, give the new path with --backbone."
        ) from error
    except Exception as error:  # A proxy's refusal or a broken download is no OSError.
        raise BackboneError(
            f"The backbone {name} is not a folder, and its {filename} is not cached and could not "
            f"be downloaded ({type(error).__name__}). Check the name, then, with a network, run: "
            f'hf download {name} --include "*.json" --include {WEIGHTS}'
        ) from error


def require(name: str, filename: str) -> Path:
    if path := find(name, filename):
        return path
    raise BackboneError(
        f"The backbone {name} has no {filename}. It needs {CONFIG} and {WEIGHTS}; "
        "pickled weights are never read."
    )
