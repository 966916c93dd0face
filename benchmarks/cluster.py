"""What a worker and the driver each spend on an image, and what that comes to for 100 million.

It runs both sides' code in this process, on one thread, and needs no cluster. Prints JSON.
"""

import argparse
import json
import os
import pickle  # only to weigh what Ray would send
import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from operator import add

import sets
import torch

from budwood import Model
from budwood.backbones import batch_size_for
from budwood.data import Preprocessing, decode, open_labelled, survey
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.memory.statistics import Statistics
from budwood.model import repository_of, sharding
from budwood.model.asking.prediction import PredictionOptions
from budwood.model.methods.base import pixels_of
from budwood.store import TensorFile
from budwood.store.codecs import CODECS

IMAGES = 100_000_000
RUN = 64  # images that go through the network
ADDED = 10_000  # rows that the driver adds up: enough to be folded into sums twice


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def as_shard(rows, length):
    """The statistics of a whole shard, from these rows repeated under new hashes."""
    repeated = rows[[place % len(rows) for place in range(length)]]
    return Statistics.of(replace(repeated, digests=[os.urandom(len(d)) for d in repeated.digests]))


def measure(size, folder):
    data = sets.load("textures", "train")
    model = Model(folder, image_size=size, device="cpu")
    model.learn(*data.per_class(2), adapter="sign-rkr", epochs=1)
    manifest, method = repository_of(model).read()
    (expert,) = method.ensemble.experts.values()
    length = sharding.shard_length(IMAGES, size, batch_size_for(method.backbone))

    source = open_labelled(*data, purpose="learn")
    found, surveying = timed(lambda: survey(source, Preprocessing(size), skip_bad=False))
    images, decoding = timed(lambda: list(decode(source, Preprocessing(size))))
    dataset = Dataset(
        found.labels, lambda some: ((i.digest, pixels_of(i)) for i in found.read(some))
    )

    def first_shard():
        digests, pixels = next(dataset.batches(length))
        return pickle.dumps(({digest: found.labels[digest] for digest in digests}, pixels.numpy()))

    sent, sending = timed(first_shard)
    labels, pixels = pickle.loads(sent)
    assert len(labels) == length, "this size makes shards larger than the data set"
    predict = partial(sharding.shard_predictions, manifest, PredictionOptions())
    predict(images[:8])  # loads the worker's backbone
    network = expert.network.views, expert.adapter, expert.weights, None
    few = dict(islice(labels.items(), RUN)), pixels[:RUN]
    statistics, summing = timed(lambda: sharding.shard_statistics(manifest, *network, few))
    returned = [pickle.dumps(as_shard(statistics.rows, length)) for _ in range(ADDED // length)]
    _, adding = timed(lambda: reduce(add, map(pickle.loads, returned)))
    records, predicting = timed(lambda: predict(images[:RUN]))

    tracemalloc.start()
    kept = survey(source, Preprocessing(size), skip_bad=False)
    index, codec = revising.extended({}, kept.labels), CODECS["ledger/"]
    pages = [TensorFile.of(codec.encode(page(), data.classes)) for page in index.values()]
    memory, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    count = len(images)
    return {
        "shard": {"images": length, "bytes_out": len(sent), "bytes_back": len(returned[0])},
        "cpu_seconds_per_image": {
            "learn_worker": summing / RUN,
            "learn_driver": surveying / count + (sending + adding / len(returned)) / length,
            "predict_worker": predicting / len(records),
            "predict_driver": decoding / count,
        },
        "bytes_per_image": {
            "out": len(sent) / length,
            "learn_back": len(returned[0]) / length,
            "predict_back": len(pickle.dumps(records)) / len(records),
            "learn_driver_memory": memory / count,
            "ledger": sum(page.size for page in pages) / count,
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=224)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(parser.parse_args().image_size, folder)
    seconds, sizes = measured["cpu_seconds_per_image"], measured["bytes_per_image"]
    estimate = {
        "cpu_hours": {name: IMAGES * value / 3600 for name, value in seconds.items()},
        "gigabytes": {name: IMAGES * value / 1e9 for name, value in sizes.items()},
    }
    print(json.dumps({"measured": measured, "estimate": estimate}, indent=1))
