import json
import shutil
from dataclasses import dataclass

import pytest
import torch
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood.cli import main
from budwood.demo import load_lessons


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        return json.loads(self.out)


def exit_code(arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code


@pytest.fixture
def budwood(capsys):
    """Runs a command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        result = Run(exit_code(arguments), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_tiny_backbone("vit", tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def write_pictures():
    """Writes class folders of real digits or textures. A dict gives the classes other names."""
    pictures = {name: stack for lesson in load_lessons().values() for name, stack in lesson.items()}

    def write(folder, classes, numbers=range(20)):
        for name in classes:
            place = folder / (classes[name] if isinstance(classes, dict) else name)
            place.mkdir(parents=True, exist_ok=True)
            for number in numbers:
                Image.fromarray(pictures[name][number]).save(place / f"{name}-{number}.png")
        return folder

    return write


@pytest.fixture(scope="session")
def digits(tmp_path_factory, write_pictures):
    folder = tmp_path_factory.mktemp("digits")
    write_pictures(folder / "train", ["zero", "one", "two"], range(30))
    write_pictures(folder / "test", ["zero", "one", "two"], range(30, 40))
    return folder


@pytest.fixture(scope="session")
def quickly(backbone):
    """The options that make a small model and train no adapter."""
    return "--backbone", backbone, "--image-size", 32, "--adapter", "head"


@pytest.fixture(scope="session")
def taught(tmp_path_factory, digits, quickly):
    folder = tmp_path_factory.mktemp("taught") / "model"
    assert exit_code(["learn", folder, digits, "--task", "digits", *quickly]) == 0
    return folder


@pytest.fixture
def model(taught, tmp_path):
    """A model of zero, one and two, in the task `digits`, that the test may change."""
    return shutil.copytree(taught, tmp_path / "model")
