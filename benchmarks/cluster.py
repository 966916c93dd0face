"""A cluster of three nodes that loses one, and what its driver and workers spend on an image.

`failure` and `driver` make network namespaces, which takes Linux, root and `ip`.
"""

import io
import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import measure
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sets
import torch
from namespaces import ADDRESS, cluster
from PIL import Image

from budwood import Model
from budwood.model import repository_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_backbones import save_timm_backbone

LEARN_AND_TELL = """
import sys, budwood
def tell(stage, done, total):
    if stage == "Learning images on the cluster":
        print(done / total, flush=True)
model = budwood.Model(sys.argv[1], backbone=sys.argv[2], image_size=64, progress=tell)
print(model.learn(sys.argv[3], adapter="head", skip_bad=True, ray=sys.argv[4]))
"""
# The peak that the system reports to a parent would include the parent's own.
COMMAND_AND_COSTS = """
import re, sys, time
from budwood.cli import main
try:
    main(sys.argv[1:])
finally:
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(time.process_time(), int(peak) / 1000)
"""
WAITING = """
import sys, time
from budwood.cluster import connected, mapped
def cost(seconds):
    start = time.process_time()
    list(mapped(sys.argv[1], time.sleep, [seconds]))
    return time.process_time() - start
with connected(sys.argv[1]):
    _, short, long = map(cost, (0, 0, 30))
print((long - short) / 30)
"""


def failure(folder):
    """A node dies halfway through `learn`. In `predict` another does, and later the driver."""
    data, backbone = _files(6_000, folder), _backbone(folder)
    first, second, *_, last = sorted(data.glob("*/*.jpg"))
    first.with_name("cut.jpg").write_bytes(first.read_bytes()[:200])
    last.with_name("repeated.jpg").write_bytes(last.read_bytes())
    last.with_name("disputed.jpg").write_bytes(second.read_bytes())
    alone = Model(folder / "alone", backbone=backbone, image_size=64)
    update, many, out = (
        alone.learn(data, adapter="head", skip_bad=True),
        folder / "many",
        folder / "out",
    )

    with cluster() as nodes:
        arguments = "-c", LEARN_AND_TELL, many, backbone, data, ADDRESS
        driver = nodes.python(*arguments, stdout=subprocess.PIPE)
        killed_at = next(share for share in map(float, driver.stdout) if share >= 0.5)
        nodes.kill(2)
        report = driver.communicate()[0].splitlines()[-1]
        assert driver.returncode == 0

        nodes.start()
        predict = "-m", "budwood", "predict", many, data, "--parquet", out, "--ray", ADDRESS
        driver = nodes.python(*predict, stderr=subprocess.DEVNULL)
        for parts, stop in ((16, lambda: nodes.kill(1)), (40, driver.kill)):
            while len([*out.glob("*.parquet")]) < parts:
                assert driver.poll() is None
                time.sleep(0.05)
            stop()
        driver.wait()
        written = json.loads(
            nodes.python(*predict, "--json", stdout=subprocess.PIPE).communicate()[0]
        )

    one, three = (_expert(model) for model in (alone, Model(many)))
    sums = [[each.statistics().sums(view) for each in (one, three)] for view in one.views]
    rows, records = pq.read_table(out).to_pylist(), alone.predict(data)
    answers = [(row, each) for row, each in zip(rows, records, strict=True) if not row["error"]]
    return {
        "killed_at": killed_at,
        "learned": update.images,
        "skipped": update.skipped,
        "same_report": report == str(update),
        "same_images": one.seen_images() == three.seen_images(),
        "images_in_sums": sorted({each.rows for pair in sums for each in pair}),
        "scatter_differs_by": max(
            float(a.scatter.dist(b.scatter) / a.scatter.norm()) for a, b in sums
        ),
        "rows": len(rows),
        "resumed": written["resumed"],
        "same_paths": [row["path"] for row in rows] == [each.path for each in records],
        "same_labels": all(row["label"] == each.label for row, each in answers),
        "scores_differ_by": max(abs(row["score"] - each.score) for row, each in answers),
    }


def driver(folder):
    """Its CPU seconds and megabytes for whole commands, and what each further image adds."""
    backbone, few, many = _backbone(folder), 2_000, 20_000
    runs, waiting = {"learn": {}, "predict": {}}, None
    feeds = not hasattr(Model, "write_predictions")  # so that an earlier release can be measured

    def costs(nodes, *arguments):
        before, start, command = nodes.traffic(), time.monotonic(), (*arguments, "--ray", ADDRESS)
        child = nodes.python("-c", COMMAND_AND_COSTS, *command, stdout=subprocess.PIPE)
        seconds, peak = map(float, child.communicate()[0].splitlines()[-1].split())
        assert child.returncode == 0
        sent, received = (np.subtract(nodes.traffic(), before) / 1e6).tolist()
        times = {"seconds": seconds, "elapsed": time.monotonic() - start}
        return {**times, "sent": sent, "received": received, "peak": peak}

    with cluster() as nodes:
        for count in few, many:
            data, model = _files(count, folder), folder / f"model{count}"
            options = "--backbone", backbone, "--image-size", 64, "--adapter", "head"
            runs["learn"][count] = costs(nodes, "learn", model, data, *options)
            kind = "csv" if feeds else "parquet"
            out = f"--{kind}", folder / f"{count}.{kind}"
            runs["predict"][count] = costs(nodes, "predict", folder / f"model{few}", data, *out)
        if not feeds:
            child = nodes.python("-c", WAITING, ADDRESS, stdout=subprocess.PIPE)
            waiting = float(child.communicate()[0])
    for own in runs.values():
        added = {name: own[many][name] - own[few][name] for name in own[few]}
        own["microseconds or bytes an image"] = {
            name: round(1e6 * amount / (many - few)) for name, amount in added.items()
        }
    return runs | {"share of a core while it waits": waiting}


def bookkeeping(folder):
    """The driver's own work and memory for a million rows of Parquet, with no Ray and no workers.

    Their results are made up, so that what grows with the images stands out from what does not.
    """
    from budwood.data import Decoded
    from budwood.experts.lessons.extraction import Extracted
    from budwood.experts.memory.marks import MARK_WIDTH, Marks
    from budwood.model.learning import sharded

    backbone, count = _backbone(folder), 1_000_000
    model = Model(folder / "model", backbone=backbone, image_size=64)
    model.learn(*sets.load("cifar10", "test").at_most(200), task="all", adapter="head")
    statistics, digests = _expert(model).statistics(), []
    labels = [*statistics.counts]
    table = pa.table({"image": [b"."] * count, "label": labels * (count // len(labels))})
    pq.write_table(table, path := folder / "rows.parquet", row_group_size=10_000)
    del table

    def looked(_, source, preprocessing):
        for row in range(count):
            digests.append(os.urandom(16))
            yield Decoded(f"{path} row {row}", labels[row % len(labels)], digest=digests[-1])

    def extracted(*_):
        fresh = [os.urandom(16) for _ in statistics.rows.digests]
        rows = replace(statistics, rows=replace(statistics.rows, digests=fresh))
        return Extracted(rows, Marks(digests, torch.ones(count, MARK_WIDTH).half()))

    def used():
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss

    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    stand_ins = {"fitted": lambda _, how, source: how, "look": looked, "extract": extracted}
    with patch.multiple(sharded, **stand_ins), patch("budwood.model.model.connected"):
        before, stored = used(), _size(folder / "model")
        assert model.learn(path, task="all", adapter="head", ray="none").images == count
    seconds, peak = np.subtract(used(), before) / count
    stored = (_size(folder / "model") - stored) / count
    return {
        "microseconds": round(1e6 * seconds),
        "peak_bytes": round(peak),
        "stored_bytes": round(stored),
    }


def worker(folder):
    """CPU milliseconds for an image with the default backbone at 224 px, on one thread."""
    from budwood.data import Preprocessing, locate, open_labelled
    from budwood.model import sharding
    from budwood.model.asking import prediction
    from budwood.model.asking import sharded as asking
    from budwood.model.learning import sharded as learning

    source, how = locate(open_labelled(_files(60, folder), purpose="learn")), Preprocessing(224)
    model = Model(folder / "model", device="cpu")
    model.learn(*sets.load("textures", "train").per_class(1), adapter="head")
    manifest, shard = (
        repository_of(model).read().manifest,
        sharding.Shard(source.located, "", False, 1),
    )
    recipe = learning.Recipe(manifest, _expert(model).network.views, "head", None, None)
    recipe.network()  # loads the worker's backbone
    passes = {
        "check": lambda: (learning._misfits(how, shard), learning._without_pixels(how, shard)),
        "learn": lambda: learning._embed_own(recipe, how, shard),
        "predict": lambda: asking._own(manifest, prediction.PredictionOptions(), how, list, shard),
    }
    measure.settings.cpu_time = True
    return {name: round(1000 * measure.seconds(run) / source.count) for name, run in passes.items()}


def _files(count, folder):
    """CIFAR-10 in class folders, as JPEG files of 128 px."""
    if not (folder := folder / f"images{count}").exists():
        for number, (image, label) in enumerate(
            zip(*sets.load("cifar10", "train").at_most(count), strict=True)
        ):
            (own := folder / Path(label).name).mkdir(parents=True, exist_ok=True)
            Image.open(io.BytesIO(image)).resize((128, 128)).save(own / f"{number}.jpg", quality=90)
    return folder


def _backbone(folder):
    """A tiny ViT with random weights, since the driver's work does not depend on the network."""
    shape = {"patch_size": 32, "embed_dim": 32, "depth": 4, "num_heads": 2}
    return save_timm_backbone("vit_base_patch16_224", shape, folder / "backbone")


def _expert(model):
    [expert] = repository_of(model).read().method.ensemble.experts.values()
    return expert


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    measure.run([failure, driver, bookkeeping, worker], __doc__)
