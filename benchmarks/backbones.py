"""Five backbones on the photographs: accuracy, speed and size, and what eight bits cost."""

import json
from functools import partial

import numpy as np
from measure import rates, run
from photographs import split
from sets import as_files, pixels_of

from budwood import Model
from budwood.config import DEFAULT_BACKBONE
from budwood.engine.graph import onnxruntime  # which budwood imports with its telemetry off
from budwood.experts.views import networks_behind
from budwood.model import repository_of

BACKBONES = {
    "DINOv2-S": DEFAULT_BACKBONE,
    "ConvNeXt-T": "timm/convnext_tiny.fb_in22k",
    "ResNet-18": "timm/resnet18.a1_in1k",
    "EfficientNet-B0": "timm/efficientnet_b0.ra_in1k",
    "MobileNetV3": "timm/mobilenetv3_large_100.ra_in1k",
}
IN_EIGHT_BITS = ("DINOv2-S", "MobileNetV3")
JOBS = ("cartons", "blood", "coffee")
MOST_PER_CLASS = 20


def taught(folder, name, job):
    """The benchmarks of a run share their models."""
    model = Model(folder.parent / f"{name} {job}", backbone=BACKBONES[name])
    train, test = split(job, validation=False)
    model.learn(*train.per_class(MOST_PER_CLASS), adapter="head")
    return model, test


def percent(model, test, fast=False):
    return round(100 * model.evaluate(*test, fast=fast).accuracy, 1)


def accuracy(folder):
    return {name: {job: percent(*taught(folder, name, job)) for job in JOBS} for name in BACKBONES}


def fast(folder):
    return {
        name: {job: percent(*taught(folder, name, job), fast=True) for job in JOBS}
        for name in IN_EIGHT_BITS
    }


def int8(folder):
    """Megabytes of the whole `export --int8` of the cartons, and its accuracy in ONNX Runtime."""
    results = {}
    for name in IN_EIGHT_BITS:
        model, test = taught(folder, name, "cartons")
        model.export(out := folder / name, int8=True)
        (task,) = json.loads((out / "labels.json").read_text())["tasks"]
        pixels = pixels_of(test.images, 224).permute(0, 2, 3, 1).contiguous().numpy()
        session = onnxruntime.InferenceSession(out / "model.onnx")
        (labels,) = session.run(["label"], {"pixels": pixels})
        results[name] = {
            "megabytes": round(sum(path.stat().st_size for path in out.iterdir()) / 1e6, 1),
            "accuracy": round(100 * np.mean(np.array(task["classes"])[labels] == test.labels), 1),
        }
    return results


def speed(folder):
    """Images a second, from 640×480 JPEG files to labels, and the networks' megabytes."""
    paths, rivals, sizes = as_files(16, folder), {}, {}
    for name in BACKBONES:
        model, _ = taught(folder, name, "coffee")
        rivals[name] = partial(model.predict, paths)
        if name in IN_EIGHT_BITS:
            rivals[f"{name}, fast"] = partial(model.predict, paths, fast=True)
        (expert,) = repository_of(model).read().method.ensemble.experts.values()
        weights = networks_behind(expert.backbone, expert.views).parameters()
        sizes[name] = round(sum(each.nbytes for each in weights) / 1e6, 1)
    return rates(len(paths), rivals) | {"megabytes": sizes}


if __name__ == "__main__":
    run([accuracy, fast, int8, speed], __doc__)
