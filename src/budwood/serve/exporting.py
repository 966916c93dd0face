"""The model's export as one zip, which is made again once the model has changed."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from budwood.errors import BudwoodError
from budwood.model.repository import Repository
from budwood.progress import Progress, silent

NAME = "budwood-export"
# In a process of its own, since tracing patches torch under any predictions that are running.
COMMAND = (sys.executable, "-P", "-Xutf8", "-m", "budwood", "export")
SECONDS_BETWEEN_REPORTS = 0.5


class Exporter:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._scratch: TemporaryDirectory[str] | None = None
        self._made: tuple[Path, str | None, str] | None = None  # the zip, its task and checksum
        self._lock = threading.RLock()

    def export(self, task: str | None, progress: Progress) -> Path:
        with self._lock:
            self.clear()
            self._scratch = TemporaryDirectory(prefix="budwood-", ignore_cleanup_errors=True)
            model, folder = self._repository.folder, Path(self._scratch.name, NAME)
            given = {"--task": task, "--backbone": self._repository.backbones.name}
            options = [f"{flag}={value}" for flag, value in given.items() if value is not None]
            checksum = model.current().checksum  # If a writer comes between, it is made again.
            _run([*COMMAND, *options, "--", str(model.path), str(folder)], progress)
            revision = json.loads((folder / "labels.json").read_bytes())["revision"]
            name = f"{folder}-revision-{revision}"
            archive = Path(shutil.make_archive(name, "zip", folder.parent, NAME))
            shutil.rmtree(folder)
            self._made = archive, task, checksum
            return archive

    def current(self) -> Path | None:
        """The export that was last asked for, of the model as it is now."""
        with self._lock:
            if not self._made:
                return None
            archive, task, checksum = self._made
            is_current = checksum == self._repository.folder.current().checksum
            return archive if is_current else self.export(task, silent)

    def clear(self) -> None:
        self._made = None
        if self._scratch:
            self._scratch.cleanup()


def _run(command: list[str], progress: Progress) -> None:
    said = None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            while said is None:
                progress("Writing ONNX", 0, None)  # It raises at a stop.
                with suppress(subprocess.TimeoutExpired):
                    _, said = process.communicate(timeout=SECONDS_BETWEEN_REPORTS)
        finally:
            process.kill()
    if process.returncode:
        cause = said.decode(errors="replace").strip().rpartition("Error: ")[2]
        raise BudwoodError(cause or f"The export ended with status {process.returncode}.")
