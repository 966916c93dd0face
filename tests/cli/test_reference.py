"""docs/commands.md keeps up with the commands."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from typer.main import get_command

from budwood import results
from budwood.cli.app import app
from budwood.subjects import records as subject_records

REFERENCE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in REFERENCE.split("\n## "))
COMMANDS = get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_documented_with_exactly_its_options(name):
    rows = [line.split("|") for line in SECTIONS["Shared options"].splitlines() if "| `--" in line]
    shared = [row[1] for row in rows if f"`{name}`" in row[2] or row[2].strip() == "all"]
    documented = re.findall(r"`(--[a-z0-9-]+)", " ".join([SECTIONS[name], *shared]))
    options = [flag for each in COMMANDS[name].params for flag in each.opts if flag[:2] == "--"]
    assert set(documented) == set(options)


def test_every_json_field_is_documented():
    drawn = (results.Explanation, results.Neighbour)  # They become pictures, and no JSON.
    every = [*vars(results).values(), *vars(subject_records).values()]
    records = (each for each in every if is_dataclass(each) and each not in drawn)
    names = {field.name for record in records for field in fields(record)}
    assert {name for name in names if f"`{name}`" not in REFERENCE} == {"picture"}
