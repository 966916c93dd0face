"""The model's export as one zip, which waits for its download until the next one replaces it."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from budwood.errors import BudwoodError
from budwood.model.repository import Repository

NAME = "budwood-export"
# In a process of its own, since tracing patches torch under any predictions that are running.
COMMAND = (sys.executable, "-P", "-Xutf8", "-m", "budwood", "export")
SECONDS_BETWEEN_REPORTS = 0.5


class Exporter:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._scratch: TemporaryDirectory[str] | None = None
        self.archive: Path | None = None

    def export(self, task: str | None) -> None:
        self.clear()
        self._scratch = TemporaryDirectory(prefix="budwood-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name, NAME)
        given = {"--task": task, "--backbone": self._repository.backbones.name}
        options = [f"{flag}={value}" for flag, value in given.items() if value is not None]
        self._run([*COMMAND, *options, "--", str(self._repository.folder.path), str(folder)])
        self.archive = Path(shutil.make_archive(str(folder), "zip", folder.parent, NAME))
        shutil.rmtree(folder)

    def clear(self) -> None:
        self.archive = None
        if self._scratch:
            self._scratch.cleanup()

    def _run(self, command: list[str]) -> None:
        said = None
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            try:
                while said is None:
                    self._repository.progress("Writing ONNX", 0, None)  # It raises at a stop.
                    with suppress(subprocess.TimeoutExpired):
                        _, said = process.communicate(timeout=SECONDS_BETWEEN_REPORTS)
            finally:
                process.kill()
        if process.returncode:
            cause = said.decode(errors="replace").strip().rpartition("Error: ")[2]
            raise BudwoodError(cause or f"The export ended with status {process.returncode}.")
