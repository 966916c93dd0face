"""The manual's examples run, and its links lead somewhere."""

import csv
import re
import shlex
from pathlib import Path

import pytest
from pictures import digits, joined, parts, textures
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood import Model, config
from budwood.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run(command):
    # The reader's backbone is on the Hub. Ours is in a folder, which a task file does not name.
    where = ["--backbone", config.DEFAULT_BACKBONE] if command[1] == "add" else []
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command[1:], *where])


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    backbone = save_tiny_backbone("vit", tmp_path / "backbone")
    monkeypatch.setattr(config, "DEFAULT_BACKBONE", str(backbone))
    monkeypatch.setattr(config, "DEFAULT_IMAGE_SIZE", 32)
    monkeypatch.chdir(tmp_path)
    folders = {
        "today": digits("01", 10),
        "tomorrow": textures(count=10),
        "more": digits("2", 10),
        "signs": digits("01", 10),
        "textures": textures(count=10),
        "photos": digits("01", 2, skip=10),
        "test": digits("01", 5, skip=20),
    }
    for folder, (images, labels) in folders.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            Path(folder, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(Path(folder, label, f"{number}.png"))


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_run(readers_folder, page):
    lines = [line for example in examples(page, "sh") for line in example.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("budwood ")]
    # Those that run until Ctrl-C are tested with their commands.
    for command in (each for each in commands if not {"serve", "--watch"} & set(each)):
        run(command)
    assert len(Model("my-model").info().experts) == 2


def test_the_inspection_commands_run(readers_folder):
    truth = {}
    for folder, lesson in {
        "monday": parts(20),
        "tuesday": joined(parts(15, 20), parts(10, 40, "spot")),
        "checked": joined(parts(40, 60), parts(4, 100, "spot"), parts(4, 110, "hole")),
    }.items():
        for number, (image, label) in enumerate(zip(*lesson, strict=True)):
            file = Path(folder, "" if folder == "tuesday" else label, f"{number:02}.jpg")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(file, quality=95)
            truth[file.as_posix()] = label
    session = "".join(examples("docs/inspection.md", "console"))
    for command in map(shlex.split, re.findall(r"^\$ budwood (.*)", session, re.MULTILINE)):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command)
        if command[0] == "suggest":
            paths = [row[0] for row in csv.reader(Path("labels.csv").read_text().splitlines())]
            rows = (f"{path},{truth[path]}\n" for path in paths[1:])
            Path("labels.csv").write_text("path,label\n" + "".join(rows))
    verdicts = [p.accepted for p in Model("line").predict(["checked/hole", "checked/good"])]
    assert not any(verdicts[:4]) and sum(verdicts[4:]) > 30
    assert Model("line").info().classes == ["good", "spot"]
    assert len(list(Path("why").iterdir())) >= 25 and Path("exported/model.onnx").exists()


def test_the_sharing_commands_run(readers_folder):
    Model("my-model").learn("signs", task="signs")
    blocks = examples("docs/sharing.md", "sh") + examples("docs/export.md", "sh")
    for line in "".join(blocks).splitlines():
        if line.startswith("budwood "):
            run(shlex.split(line, comments=True))
    assert Model("their-model").info().classes == ["0", "1"]
    assert Path("exported/example.py").exists()


def test_the_python_examples_run(readers_folder):
    for example in examples("docs/python.md", "python"):
        exec(example, {})
    assert Model("my-model").info().classes == Model("camera-model").info().classes == ["0", "1"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
