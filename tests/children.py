"""Commands in real processes. They fork from one server, so torch is imported only once."""

import ctypes
import io
import multiprocessing
import os
import resource
import signal
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import torch

from budwood.cli import main

PATIENCE = 120  # seconds: only a command that hangs makes a test wait so long

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["budwood.cli", "budwood.model"])


class Ending(NamedTuple):
    code: int | None  # None after a traceback
    message: str


class Child:
    """Starts at once, calls `prepare`, and runs the commands in order."""

    def __init__(self, *commands, prepare=None):
        commands = [[str(word) for word in command] for command in commands]
        self._endings, writer = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=(commands, prepare, writer), daemon=True)
        self._process.start()
        writer.close()

    def wait(self):
        """An ending for each command. A signal that killed one is its negative code, and last."""
        endings = []
        try:
            while self._endings.poll(PATIENCE):
                endings.append(self._endings.recv())
            self._process.kill()
        except EOFError:
            pass
        self._process.join()
        return endings + ([Ending(code, "")] if (code := self._process.exitcode) else [])


def capped():
    """1 GB more of memory, and 30 seconds of CPU."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def unprivileged():
    """Without its capabilities, even root is bound by a file's permissions."""
    if os.geteuid() == 0:
        version_3, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3, none) == 0


def signalled(number):
    """Get this signal with the lock held, when all is written but the manifest's rename."""
    replace = os.replace

    def interrupted(source, target):
        if Path(target).name == "manifest.json":
            signal.raise_signal(number)
        replace(source, target)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    os.replace = interrupted


def _run(commands, prepare, endings):
    torch.set_num_threads(1)
    if prepare:
        prepare()
    for command in commands:
        with redirect_stderr(io.StringIO()) as said, redirect_stdout(io.StringIO()):
            try:
                main(command)
            except SystemExit as stop:
                endings.send(Ending(stop.code, said.getvalue()))
            except Exception:
                endings.send(Ending(None, traceback.format_exc()))
