import json
import shutil

import pytest
from clips import TINTS, boxed, subject
from tiny_backbones import save_tiny_backbone

from budwood import Model, config
from budwood.cli import main


@pytest.fixture(scope="package", autouse=True)
def small_finder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config, "FINDER_SIZE", 140)
        yield


@pytest.fixture(scope="package")
def new_model(tmp_path_factory):
    backbone = save_tiny_backbone("vit", tmp_path_factory.mktemp("backbone"))
    return lambda: Model(tmp_path_factory.mktemp("model"), backbone=backbone, image_size=32)


def folder_of(model):
    return model._main_repository.folder.path


@pytest.fixture(scope="package")
def taught(new_model, small_finder):
    """The folder of a model that finds brick and grass."""
    (model := new_model()).learn(*boxed(12), task="yard", adapter="head")
    return folder_of(model)


@pytest.fixture
def folder(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "model")


@pytest.fixture(scope="package")
def plain(new_model):
    """The folder of a model that has no finder."""
    labels = [name for name in TINTS for _ in range(12)]
    crops = [subject(name, 28, number) for number, name in enumerate(labels)]
    (model := new_model()).learn(crops, labels, adapter="head")
    return folder_of(model)


@pytest.fixture
def budwood(capsys):
    """Runs a command, and gives its records if it has --json, or else all that it said."""

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert stopped.value.code == code, err
        return list(map(json.loads, out.splitlines())) if "--json" in arguments else out + err

    return run
