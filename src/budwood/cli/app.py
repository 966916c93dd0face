"""Gathers the commands, and turns a refusal into a message and an exit code."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from budwood.cli.commands import COMMANDS
from budwood.cli.output import say, warn
from budwood.errors import BudwoodError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help appears in half the time.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    app.command()(command)


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"budwood {version('budwood')}")
        raise typer.Exit


@app.callback()
def budwood(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Image classifiers that keep learning, without the old pictures and without forgetting."""


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"Note: {record.getMessage()}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits. typer sees to usage errors, Ctrl-C and a closed pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has every script.
    # torch's threads spin while they wait for each other, which on a busy machine takes ten times
    # as long as sleeping. OpenMP reads this when torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    atexit.register(gc.freeze)  # Searching torch's objects for garbage would delay the exit.
    log, notes = logging.getLogger("budwood"), Notes()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        app(arguments, prog_name="budwood")
    except (BudwoodError, OSError) as error:
        warn(*f"Error: {_message(error)}".split("\n"))
        sys.exit(1)
    except RuntimeError as error:
        if "out of memory" not in str(error):  # CUDA and MPS raise several types with these words
            raise
        warn("Error: The GPU ran out of memory. Close what else uses it, or give --device cpu.")
        sys.exit(1)
    finally:
        log.removeHandler(notes)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
