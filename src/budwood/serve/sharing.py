"""Task files as uploads and downloads. `pack` and `add` take paths, so each passes through one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from budwood.errors import ModelError


def packed(pack: Callable[[Path], object]) -> bytes:
    with _scratch_file() as path:
        pack(path)
        return path.read_bytes()


def add_upload(add: Callable[[Path], object], name: str, content: bytes) -> None:
    """A refusal names the upload, and no path of the server's."""
    with _scratch_file() as path:
        path.write_bytes(content)
        try:
            add(path)
        except ModelError as error:
            raise ModelError(str(error).replace(str(path), name)) from error


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="budwood-", ignore_cleanup_errors=True) as folder:
        yield Path(folder, "task.safetensors")
