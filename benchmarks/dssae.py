"""One pass over a data set split by class, with no boundaries. Prints the result as JSON."""

import argparse
import json
import os
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from budwood.data import decode, open_labelled
from budwood.learners.base import Setting
from budwood.learners.dssae import DSSAE
from budwood.learners.registry import LEARNERS

# The protocol of De Lange and Tuytelaars (2021): five tasks of two classes, in batches of ten.
PROTOCOLS = {
    "mnist": {"image_size": 28, "channels": 1, "memory_size": 2000, "network": "mlp"},
    "cifar10": {"image_size": 32, "channels": 3, "memory_size": 1000, "network": "resnet"},
}


def load(path, purpose, size):
    decoded = list(decode(open_labelled(path, purpose=purpose), size))
    images = torch.from_numpy(np.stack([image.pixels for image in decoded]))
    return images.permute(0, 3, 1, 2).contiguous(), np.array([image.label for image in decoded])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=PROTOCOLS)
    parser.add_argument("--method", choices=LEARNERS, default="dssae")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    setting = Setting(seed=options.seed, **PROTOCOLS[options.data])
    folder = Path(os.environ["BUDWOOD_DATA"]) / options.data

    images, labels = load(folder / "train.parquet", "learn", setting.image_size)
    tasks = np.unique(labels, return_inverse=True)[1] // 2
    shuffled = np.random.default_rng(options.seed).permutation(len(labels))
    stream = shuffled[np.argsort(tasks[shuffled], kind="stable")]

    learner = LEARNERS[options.method](setting)
    start = time.process_time()
    for rows in torch.from_numpy(stream).split(10):
        learner.observe(images[rows], labels[rows.numpy()].tolist())
    learner.finish()
    result = {"cpu_seconds": time.process_time() - start, "stored_bytes": learner.stored_bytes}

    images, labels = load(folder / "test.parquet", "evaluate", setting.image_size)
    predicted = [label for batch in images.split(500) for label in learner.predict(batch)]
    result["accuracy"] = np.mean(predicted == labels)
    if isinstance(learner, DSSAE):
        levels = torch.cat([learner.answer(batch).unknown_levels for batch in images.split(500)])
        result["unknown"] = (levels > 0.95).float().mean().item()
        result["experts"] = [expert.images for expert in learner.experts]
        result["growth"] = [asdict(growth) for growth in learner.growth]
    print(json.dumps(result))


if __name__ == "__main__":
    main()
