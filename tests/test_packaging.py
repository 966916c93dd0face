"""The wheel is whole, and its command runs with no checkout in sight."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_digits
from tiny_backbones import save_tiny_backbone

ROOT = Path(__file__).parents[1]


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True)


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel installed in it."""
    source, wheels, site = map(tmp_path_factory.mktemp, ("source", "wheels", "site"))
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", ignore=leftovers)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", wheels, source)
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, *wheels.iterdir())
    return site


def test_the_wheel_holds_every_file_of_the_package(site):
    assert files_of(site / "budwood") == files_of(ROOT / "src" / "budwood")


def test_the_installed_command_learns_and_reports(site, tmp_path):
    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    digits = load_digits(n_class=2)
    for number, (pixels, label) in enumerate(zip(digits.images[:20], digits.target, strict=False)):
        folder = tmp_path / "data" / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype("uint8")).save(folder / f"{number}.png")
    backbone = save_tiny_backbone("vit", tmp_path / "backbone")

    assert run(sys.executable, "-c", "import budwood; print(budwood.__file__)").startswith(
        str(site)
    )
    budwood = site / "bin" / "budwood"
    run(budwood, "learn", "model", "data", "--backbone", backbone, "--image-size", "32")
    run(budwood, "evaluate", "model", "data", "--report", "report.html")
    assert "Confusion matrix" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_every_direct_dependency_is_pinned():
    def names(requirements):
        return {re.match(r"[\w-]*", each)[0].lower().replace("_", "-") for each in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    pinned = names((ROOT / "constraints.txt").read_text().splitlines())
    assert names(project["dependencies"] + extras) - pinned - {"budwood"} == set()
