"""Subjects for a model that has no finder: by motion, in regions, or in given boxes."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from clips import TINTS, passing, scene, subject, write_clip
from PIL import Image, ImageEnhance
from tiny_backbones import save_tiny_backbone

from budwood import Model, Prediction, config

SUBJECTS = [{"box": (8, 8, 36, 36), "label": "brick"}, {"box": (80, 60, 108, 88), "label": "grass"}]
VISITS = [("brick", 0, 3), ("grass", 2, 5), ("gravel", 8, 10)]


def named(record):
    return [{"box": tuple(each["box"]), "label": each["label"]} for each in record["subjects"]]


@pytest.fixture
def picture(tmp_path):
    scene(SUBJECTS).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / "yard.mp4", passing(VISITS, 11))


def test_without_a_way_to_find_the_answer_is_as_ever(plain, picture):
    assert type(Model(plain).predict(picture)[0]) is Prediction


def test_regions_in_shares_and_in_pixels_may_be_mixed(plain, picture):
    (record,) = Model(plain).predict(picture, region=[(0, 0, 0.5, 1), (80, 60, 108, 88)])
    assert [each.box for each in record.subjects] == [(0, 0, 80, 120), (80, 60, 108, 88)]


def test_a_region_gets_the_answer_of_its_crop(plain, picture, budwood):
    regions = "--region", "8,8,36,36", "--region", "80,60,108,88"
    (record,) = budwood("predict", plain, picture, *regions, "--json")
    (crop,) = Model(plain).predict(Image.open(picture).crop((8, 8, 36, 36)))
    assert named(record) == SUBJECTS and record["subjects"][0]["score"] == pytest.approx(crop.score)
    assert "lies outside" in budwood("predict", plain, picture, "--region", "200,0,300,9", code=1)
    assert "four numbers" in budwood("predict", plain, picture, "--region", "1,2,3", code=2)


def test_another_detectors_boxes_are_labelled(plain, picture, budwood):
    shares = [[8 / 160, 8 / 120, 28 / 160, 28 / 120], [0.5, 0.5, 28 / 160, 28 / 120], [0, 0, 1, 1]]
    found = [{"bbox": box, "conf": p} for box, p in zip(shares, [0.9, 0.5, 0.01], strict=True)]
    megadetector, table = picture.with_name("md.json"), picture.with_name("boxes.csv")
    megadetector.write_text(json.dumps({"images": [{"file": "a.png", "detections": found}]}))
    table.write_text("file,x1,y1,x2,y2\na.png,8,8,36,36\na.png,80,60,108,88")
    for file in table, megadetector:
        (record,) = budwood("predict", plain, file, "--json")
        assert named(record) == SUBJECTS
    (record,) = budwood("predict", plain, megadetector, "--json", "--min-score", 0.6)
    assert named(record) == SUBJECTS[:1]


def test_what_moved_between_stills_is_named_in_any_light(plain, tmp_path, budwood):
    for number, (subjects, light) in enumerate(
        [(SUBJECTS, 1), ([], 1), ([], 0.7), ([], 1), ([], 1)]
    ):
        ImageEnhance.Brightness(scene(subjects)).enhance(light).save(tmp_path / f"{number}.png")
    records = budwood("predict", plain, tmp_path, "--motion", "--json")
    assert list(map(named, records)) == [SUBJECTS, [], [], [], []]
    first = budwood("predict", plain, tmp_path, "--motion", "--region", "0,0,50,50", "--json")[0]
    assert named(first) == SUBJECTS[:1]


def test_a_video_has_a_record_for_each_time(plain, clip, budwood):
    records = budwood("predict", plain, clip, "--fps", 1, "--json")
    assert [record["time"] for record in records] == list(range(11))
    assert budwood("predict", plain, clip.parent, "--fps", 1, "--json") == records


def test_each_visit_is_one_line(plain, clip, tmp_path, budwood):
    visits = budwood("predict", plain, clip, "--visits", "--json", "--draw", tmp_path)
    assert [visit["label"] for visit in visits] == list(TINTS)
    times = [(visit["start"], visit["end"]) for visit in visits]
    assert np.allclose(times, [visit[1:] for visit in VISITS], atol=0.3)
    assert np.allclose(Image.open(visits[0]["drawing"]).size, 28, atol=4)


def test_a_cut_off_clip_keeps_its_visits_and_fails(plain, tmp_path, budwood):
    clip = write_clip(tmp_path / "a.mp4", passing(VISITS, 11), movflags="faststart")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    first, *_, last = budwood("predict", plain, clip, "--visits", "--json", code=1)
    assert first["label"] == "brick" and "cut off" in last["error"]


def test_stills_have_no_visits(plain, picture, budwood):
    assert "need a video" in budwood("predict", plain, picture, "--visits", code=1)


def test_the_tutorial_runs(clip, tmp_path, monkeypatch, budwood):
    page = (Path(__file__).parents[2] / "docs/subjects.md").read_text(encoding="utf-8")
    commands = re.findall(r"^\$ budwood (.*)", page, re.MULTILINE)
    monkeypatch.setattr(
        config, "DEFAULT_BACKBONE", str(save_tiny_backbone("vit", tmp_path / "vit"))
    )
    monkeypatch.setattr(config, "DEFAULT_IMAGE_SIZE", 32)
    monkeypatch.chdir(tmp_path)
    Path("monday.mp4").write_bytes(clip.read_bytes())
    for name in TINTS:
        Path("animals", name).mkdir(parents=True)
        for number in range(10):
            subject(name, 28, number).save(f"animals/{name}/{number}.png")
    for command in commands:
        budwood(*shlex.split(command))
    rows = list(csv.DictReader(Path("visits.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == list(TINTS)
    assert all(Path(row["drawing"]).exists() for row in rows)
