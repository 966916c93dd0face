"""The ONNX graph beside its bare 8-bit products and OpenVINO, and what eight bits cost it."""

from functools import partial

import numpy as np
import peers
from measure import race, run
from photographs import split
from sets import load, pixels_of
from speed import SIZE, default_model

from budwood import Model
from budwood.engine.export import save
from budwood.engine.graph import Graph, onnxruntime
from budwood.engine.linking import Placing
from budwood.engine.pieces import IMAGE
from budwood.engine.protos import declared
from budwood.experts.views import FINAL
from budwood.model import repository_of
from budwood.model.asking.compiling import cache_for, link

SETS = "blood", "coffee", "grocery"
IMAGES = 3  # of each set


def pictures(count=IMAGES, skip=0):
    images = [image for name in SETS for image in load(name, "train").images[skip : skip + count]]
    return np.ascontiguousarray(pixels_of(images, SIZE).permute(0, 2, 3, 1))


def in_onnxruntime(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def milliseconds(runners, inputs):
    def each(runner):
        return [runner(pixels) for pixels in inputs]

    rivals = {name: partial(each, runner) for name, runner in runners.items()}
    rivals["8-bit products alone"] = partial(peers.bare_products(), len(inputs))
    return {name: round(1000 * taken / len(inputs), 1) for name, taken in race(rivals).items()}


def export(folder):
    """Milliseconds for one image through the whole export of a model with an adapter."""
    (model, _), runners = default_model(folder, "sign-rkr"), {}
    for kind in ("float32", "int8"):
        model.export(folder / kind, int8=kind == "int8")
        runners[f"ONNX Runtime, {kind}"] = in_onnxruntime(folder / kind / "model.onnx")
        runners[f"OpenVINO, {kind}"] = peers.in_openvino(folder / kind / "model.onnx")
    return milliseconds(runners, pictures(1)[:, None])


def backbone(folder):
    """Milliseconds for the bare backbone, and the error of its features.

    That is their distance from the exact ones, over the distance between two images of one set.
    """
    repository = repository_of(default_model(folder)[0])
    manifest = repository.folder.current()
    twin = partial(repository.twin, "cpu")
    linker = link(manifest, manifest.contents.experts, twin, cache_for(manifest))
    for kind in ("float32", "int8"):
        placing = Placing(graph := Graph(), int8=kind == "int8")
        final = placing.paste(linker.networks[0], placing.paste(linker.front, {IMAGE: "pixels"}))
        outputs = {final[FINAL]: declared("features", np.float32, [1, "width"])}
        model = graph.model([declared("pixels", np.uint8, [SIZE, SIZE, 3])], outputs)
        save(model, graph, folder / f"{kind}.onnx")
    exact = folder / "float32.onnx"
    runners = {
        "ONNX Runtime, float32": in_onnxruntime(exact),
        "OpenVINO, float32": peers.in_openvino(exact),
        "ONNX Runtime, int8": in_onnxruntime(folder / "int8.onnx"),
        "OpenVINO, int8 by NNCF": peers.in_openvino(exact, list(pictures(8, skip=IMAGES))),
    }
    inputs = pictures()
    features = {name: np.concatenate(list(map(each, inputs))) for name, each in runners.items()}
    truth = features["ONNX Runtime, float32"]
    between = 2 * truth.reshape(len(SETS), IMAGES, -1).var(axis=1, ddof=1).mean()
    errors = {name: np.sqrt(np.mean((x - truth) ** 2) / between) for name, x in features.items()}
    rounded = {name: round(float(error), 3) for name, error in errors.items()}
    return {"milliseconds": milliseconds(runners, pictures(1)), "error": rounded}


def accuracy(folder):
    """Test images that are right exactly and with `fast`, after a short training of an adapter."""
    results = {}
    for name in ("cartons", "blood", "coffee"):
        (train, test), model = split(name, validation=False), Model(folder / name)
        model.learn(*train.at_most(160), adapter="sign-rkr", epochs=1)
        exact, fast = (
            np.array([each.label for each in model.predict(test.images, top=1, fast=fast)])
            for fast in (False, True)
        )
        counts = {
            "exact": exact == test.labels,
            "fast": fast == test.labels,
            "changed": exact != fast,
        }
        results[name] = {"images": len(exact)} | {key: int(x.sum()) for key, x in counts.items()}
    return results


if __name__ == "__main__":
    run([export, backbone, accuracy], __doc__)
