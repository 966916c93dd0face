import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import pictures
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood.backbones import patches
from budwood.cli import main

DIGITS = "012345"


@dataclass
class Finished:
    out: str
    err: str

    @property
    def results(self):
        return {result["label"]: result for result in json.loads(self.out)["results"]}


@pytest.fixture(scope="session")
def write_parquet():
    """Writes real digits in the Hub's layout."""

    def write(file, count, skip=0, *, columns=("image", "label"), form="PNG"):
        def encoded(image):
            Image.fromarray(image).save(content := io.BytesIO(), form)
            return {"bytes": content.getvalue(), "path": None}

        images, labels = pictures.digits(DIGITS, count, skip)
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table([list(map(encoded, images)), labels], names=columns), file)

    return write


@pytest.fixture(scope="session")
def sets(tmp_path_factory, write_parquet):
    """A BUDWOOD_DATA in which the same few digits stand in for each data set."""
    root = tmp_path_factory.mktemp("sets")
    for name in ("mnist", "cifar10", "cifar100", "mini-imagenet", "imagenet", "textures", "gtsrb"):
        form = "JPEG" if name == "cifar10" else "PNG"
        write_parquet(root / name / "train.parquet", 12, form=form)
        write_parquet(root / name / "test.parquet", 5, skip=12, form=form)
    return root


@pytest.fixture(autouse=True)
def local_and_small(sets, monkeypatch, tmp_path):
    monkeypatch.setenv("BUDWOOD_DATA", str(sets))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("Hub"))
    monkeypatch.setattr(patches, "FILTERS", 8)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bench(capsys, monkeypatch):
    """Runs `budwood bench` in this process. Plots are slow, so they must be asked for."""

    def run(*arguments, code=0, plots=False):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
            if not plots:
                patch.setattr("budwood.bench.page.plots", lambda results: {})
            main(["bench", *map(str, arguments), "--device", "cpu"])
        finished = Finished(*capsys.readouterr())
        assert stopped.value.code == code, finished.err
        return finished

    return run


@pytest.fixture
def mine(tmp_path):
    """The manual's methods."""
    manual = (Path(__file__).parents[2] / "docs" / "bench.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(
        "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    )
    return tmp_path / "mine.py"


@pytest.fixture
def photos(tmp_path):
    for number, (image, label) in enumerate(zip(*pictures.digits("0123", 10), strict=True)):
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "photos" / label / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return save_tiny_backbone("vit", tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return save_tiny_backbone("resnet", tmp_path_factory.mktemp("resnet"))
