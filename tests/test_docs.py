"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from pictures import digits, textures
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood import Model, config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_python_examples_run(tmp_path, monkeypatch):
    backbone = save_tiny_backbone("vit", tmp_path / "backbone")
    monkeypatch.setattr(config, "DEFAULT_BACKBONE", str(backbone))
    monkeypatch.chdir(tmp_path)
    folders = {
        "today": digits("01", 10),
        "tomorrow": textures(count=10),
        "photos": digits("01", 2, skip=10),
        "test": digits("01", 5, skip=20),
    }
    for folder, (images, labels) in folders.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            Path(folder, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(Path(folder, label, f"{number}.png"))

    manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, {})
    assert Model("my-model").info().classes == Model("camera-model").info().classes == ["0", "1"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
