"""Finding a backbone's files: in a folder, in the Hugging Face cache, or last of all on the Hub."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from budwood.config import COMPANION, DEFAULT_BACKBONE
from budwood.errors import BackboneError
from budwood.paths import expanded

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
SHARDS = f"{WEIGHTS}.index.json"
# The networks that budwood chooses by itself, so that a command makes the same model on any day.
PINNED = {
    DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    COMPANION: "96f46a1c52932f27492dff66c72378eb99b443a7",
}


def full_name(name: str) -> str:
    """A folder's absolute path, which finds it again from anywhere; any other name as it is."""
    folder = expanded(name)
    return str(folder.resolve()) if name and folder.is_dir() else name


@dataclass(frozen=True)
class Files:
    name: str
    revision: str | None = None  # on the Hub, where None is the main branch

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute() and Path(self.name).is_dir()

    def commit(self) -> str | None:
        """The cache names each snapshot's folder after its commit."""
        snapshot = self.require(WEIGHTS).parent.name
        return snapshot if not self.is_folder and re.fullmatch("[0-9a-f]{40}", snapshot) else None

    def require(self, filename: str) -> Path:
        if path := self.find(filename):
            return path
        raise BackboneError(
            f"The backbone {self.name} has no {filename}. It needs {CONFIG} and {WEIGHTS}; "
            "pickled weights are never read."
        )

    def find(self, filename: str) -> Path | None:
        """The path of one file, or None if the backbone has no such file."""
        path = self._at_hand(filename)
        if not path and filename == WEIGHTS and self._at_hand(SHARDS):
            raise self._sharded()
        if path or self.is_folder or self._is_known_to_lack(filename):
            return path
        path = self._download(filename)
        if not path and filename == WEIGHTS and self._download(SHARDS):
            raise self._sharded()
        return path

    def _at_hand(self, filename: str) -> Path | None:
        found = str(Path(self.name, filename)) if self.is_folder else self._cached(filename)
        return Path(found) if isinstance(found, str) and Path(found).is_file() else None

    def _cached(self, filename: str) -> object:
        """A path, None, or the cache's mark for a file that the Hub was found not to have."""
        try:
            return hub.try_to_load_from_cache(self.name, filename, revision=self.revision)
        except errors.HFValidationError as error:
            raise BackboneError(
                f"The backbone {self.name!r} is neither a folder nor a Hugging Face id. "
                "If its folder has moved, give the new path with --backbone."
            ) from error

    def _is_known_to_lack(self, filename: str) -> bool:
        with suppress(errors.CachedRepoTreeNotFoundError):  # `hf download` keeps the listing
            listing = hub.get_cached_repo_tree(self.name, revision=self.revision)
            return all(file.path != filename for file in listing)
        return self._cached(filename) is not None

    def _download(self, filename: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(self.name, filename, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise BackboneError(
                f"The backbone {self.name} is gated. Accept its terms at "
                f"https://huggingface.co/{self.name}, then run: hf auth login"
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise BackboneError(
                f"The backbone {self.name} is not a folder, and Hugging Face has no public model "
                "of that name. Check the name or, for a private model, run: hf auth login"
            ) from error
        except Exception as error:  # A proxy's refusal or a broken download is no OSError.
            raise self._out_of_reach(filename, type(error).__name__) from error

    def _out_of_reach(self, filename: str, cause: str) -> BackboneError:
        revision = f" --revision {self.revision}" if self.revision else ""
        fetch = f'hf download {self.name}{revision} --include "*.json" --include {WEIGHTS}'
        if filename == PREPROCESSOR:
            return BackboneError(
                f"The backbone {self.name} is cached without a {filename}, and only the Hub, "
                f"which cannot be reached ({cause}), can tell whether it has one. If it has none, "
                f"give its folder: --backbone {self.require(CONFIG).parent}\n"
                f"Or else, with a network, run: {fetch}"
            )
        if self.name in PINNED:
            return BackboneError(
                f"The network {self.name} is not cached, and could not be downloaded ({cause}). "
                f"With a network connection, run: {fetch}"
            )
        return BackboneError(
            f"The backbone {self.name} is not a folder, and its {filename} is not cached and could "
            f"not be downloaded ({cause}). Check the name, then, with a network, run: {fetch}"
        )

    def _sharded(self) -> BackboneError:
        return BackboneError(
            f"The backbone {self.name} is sharded over several files, and budwood reads a single "
            f"{WEIGHTS}. Save it again as one, as with save_pretrained(max_shard_size='50GB')."
        )
