"""Defects on the magnetic tiles, from 60 good ones, and then from five examples of each kind.

The peer is anomalib's own PatchCore, with its default network and layers, and a coreset of 1%.
"""

import io
import os
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow.parquet as pq
import torch
from measure import run
from PIL import Image
from sets import load, pixels_of
from sklearn.metrics import roc_auc_score

from budwood import Model, config
from budwood.data import Columns
from budwood.model import repository_of
from budwood.model.asking.explanation import explain
from budwood.model.asking.prediction import PredictionOptions, Predictor

GOOD, SIZE, TAUGHT, EXAMPLES = "tiles/good", config.DEFAULT_IMAGE_SIZE, 60, 5
TRAIN, TEST = load("tiles", "train"), load("tiles", "test")
LABELS, KINDS = np.array(TEST.labels), [name for name in TEST.classes if name != GOOD]
GOOD_PARTS = TRAIN.of_classes([GOOD])


def masks():
    def scaled(mask):
        grey = Image.open(io.BytesIO(mask["bytes"])).convert("L")
        return np.asarray(grey.resize((SIZE, SIZE), Image.Resampling.BILINEAR)) > 127

    table = pq.read_table(Path(os.environ["BUDWOOD_DATA"]) / "tiles/test.parquet")
    return np.stack([scaled(mask) for mask in table["mask"].to_pylist()])


def aurocs(truth, scores):
    """Over all test tiles, and for each kind of defect beside the good ones."""

    def among(kinds):
        rows = np.isin(LABELS, [GOOD, *kinds])
        return round(roc_auc_score(truth[rows].ravel(), scores[rows].ravel()), 3)

    each = {kind: among([kind]) for kind in KINDS}
    return {"all": among(KINDS), "mean of kinds": round(fmean(each.values()), 3), **each}


def shares(found):
    return {
        name: f"{found[name == LABELS].sum()}/{(name == LABELS).sum()}" for name in TEST.classes
    }


def judged(scores, flagged, heat):
    return {
        "auroc": aurocs(LABELS != GOOD, scores),
        "flagged": shares(flagged),
        "pixel auroc": aurocs(masks()[:, ::2, ::2], heat[:, ::2, ::2]),
    }


def explained(model):
    repository = repository_of(model)
    predictor = Predictor(repository.read(), repository.device, PredictionOptions())
    whys = [why for _, why in explain(predictor, predictor.read(TEST.images, Columns())[0])]
    return [why.prediction for why in whys], np.stack([why.heat for why in whys])


def by_budwood(folder):
    model = Model(folder, device="cpu")
    model.learn(*GOOD_PARTS.per_class(TAUGHT), normal=GOOD)
    predictions, heat = explained(model)
    anomalies, unknown = zip(*((p.anomaly, p.unknown) for p in predictions), strict=True)
    return judged(np.array(anomalies), np.array(unknown), heat)


@torch.no_grad()
def by_patchcore():
    """anomalib's threshold needs defects, so it gets the 95th percentile of 40 more good tiles."""
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    torch.manual_seed(0)
    np.random.seed(0)
    model = PatchcoreModel(["layer2", "layer3"])
    mean, std = (
        torch.tensor(x)[:, None, None] for x in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )

    def outputs(data):
        return [model((few / 255 - mean) / std) for few in pixels_of(data.images, SIZE).split(4)]

    outputs(GOOD_PARTS.per_class(TAUGHT))
    model.subsample_embedding(0.01)
    model.eval()
    held_out, found = outputs(GOOD_PARTS.per_class(40, skip=TAUGHT)), outputs(TEST)
    threshold = torch.cat([each.pred_score for each in held_out]).quantile(0.95)
    scores = torch.cat([each.pred_score for each in found])
    heat = torch.cat([each.anomaly_map[:, 0] for each in found])
    return judged(scores.numpy(), (scores > threshold).numpy(), heat.numpy())


def good_parts(folder):
    return {"budwood": by_budwood(folder), "patchcore": by_patchcore()}


def five_examples(folder):
    """First blowholes and frays get names, then the other kinds. Stopped: unknown, or a defect."""
    results = {}
    for size in (SIZE, 112):
        model = Model(folder / str(size), image_size=size, device="cpu")
        model.learn(*GOOD_PARTS.per_class(TAUGHT), normal=GOOD)
        for named in (["tiles/blowhole", "tiles/fray"], KINDS):
            model.learn(*TRAIN.of_classes(named).per_class(EXAMPLES))
            predictions = model.predict(TEST.images)
            answers = np.array([p.label for p in predictions])
            unknown = np.array([p.unknown for p in predictions])
            results[f"{size} px, {len(named)} named"] = {
                "right": shares(answers == LABELS),
                "unknown": shares(unknown),
                "stopped": shares(unknown | (answers != GOOD)),
            }
    return results


if __name__ == "__main__":
    run([good_parts, five_examples], __doc__)
