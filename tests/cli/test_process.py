"""What only a real process shows: imports, pipes, terminals and encodings."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

BUDWOOD = [sys.executable, "-m", "budwood"]
LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from budwood.cli import main
main()
"""


@pytest.mark.parametrize(
    "arguments", ["--help", "learn --help", "info .", "info . --verify --json"]
)
def test_quick_commands_import_nothing_heavy(model, arguments):
    command = [sys.executable, "-c", LIST_MODULES, *arguments.split()]
    run = subprocess.run(command, cwd=model, capture_output=True, text=True, check=True)
    modules = set(run.stderr.split())
    assert "typer" in modules
    assert not modules & {"torch", "numpy", "pyarrow", "PIL", "jinja2"}


def test_version(budwood):
    assert budwood("--version").out == f"budwood {version('budwood')}\n"


@pytest.mark.parametrize("command", ["info", "undo", "predict .", "evaluate .", "forget cat"])
def test_a_missing_model_is_one_message(budwood, tmp_path, command):
    name, *rest = command.split()
    run = budwood(name, tmp_path / "absent", *rest, "--json", code=1)
    assert run.out == ""
    assert run.err.startswith("Error: ")
    assert run.err.count("\n") == 1
    assert not (tmp_path / "absent").exists()


def test_an_error_of_the_system_is_one_message(budwood, model, digits, tmp_path):
    file = tmp_path / "taken.csv"
    file.mkdir()
    run = budwood("predict", model, digits, "--csv", file, code=1)
    assert run.err.endswith(f"Error: {file}: Is a directory\n")


def test_a_closed_pipe_is_quiet(model):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*BUDWOOD, "info", model], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (1, b"")


def test_a_narrow_encoding_spells_names_out(budwood, model):
    budwood("rename", model, "zero", "零")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u96f6" in subprocess.check_output([*BUDWOOD, "info", model], env=environment)


def test_a_terminal_gets_bars_and_the_pipe_only_json(model, digits):
    screen, terminal = pty.openpty()
    command = [*BUDWOOD, "learn", model, digits / "test", "--json"]
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(screen, 4096):
                drawn += more
        printed = run.stdout.read()
    os.close(screen)
    assert printed.startswith(b'{"revision": 2')
    assert b"Checking images" in drawn
    assert b"-:--:--" in drawn
