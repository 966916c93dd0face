"""`budwood serve` against `predict`, on the same files, while another process updates the model.

The updates run at one pace throughout, so both figures bear them. `predict`, with its model loaded
already, takes turns with the clients. Prints the result as JSON, and exits with 1 if a request
failed.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import torch
from sets import load

from budwood import Model, Prediction
from budwood.config import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE

FILES = 400
TURNS = 4
IMAGES_IN_AN_UPDATE = 4
BOUNDARY = "budwood-benchmark-boundary"


class Reply(NamedTuple):
    outcome: str  # the status, or the exception's name
    revision: str | None
    seconds: float


def keep_updating(folder, every, ready, stop):
    torch.set_num_threads(1)
    model, data = Model(folder, device="cpu"), load("tiny-imagenet", "train")
    for start in range(0, len(data.images), IMAGES_IN_AN_UPDATE):
        began, rows = time.monotonic(), slice(start, start + IMAGES_IN_AN_UPDATE)
        model.learn(data.images[rows], data.labels[rows], task="objects", adapter="head")
        ready.set()
        if stop.wait(max(0, began + every - time.monotonic())):
            return


@contextmanager
def updates(folder, every):
    context = multiprocessing.get_context("spawn")
    ready, stop = context.Event(), context.Event()
    updater = context.Process(target=keep_updating, args=(folder, every, ready, stop))
    updater.start()
    try:
        while updater.is_alive() and not ready.wait(0.1):
            pass
        yield
        if not updater.is_alive():
            sys.exit("The updates ended before the benchmark did.")
    finally:
        stop.set()
        updater.join()


@contextmanager
def server(folder, file, fast):
    """`predict` first fills the engine's cache, or the server's tracing would be timed too."""
    budwood = [sys.executable, "-m", "budwood"]
    subprocess.run([*budwood, "predict", folder, file], stdout=subprocess.DEVNULL, check=True)
    options = ["--port", "0", "--device", "cpu", "--threads", str(torch.get_num_threads())]
    command = [*budwood, "serve", folder, "--json", *options, *["--fast"] * fast]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield urlsplit(json.loads(process.stdout.readline())["url"]).netloc, process.pid
        finally:
            process.terminate()


def post(connection, file):
    """With the standard library, since the clients take their CPU time from the server."""
    part = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="{file.name}"'
    body = f"{part}\r\n\r\n".encode() + file.read_bytes() + f"\r\n--{BOUNDARY}--\r\n".encode()
    began = time.monotonic()
    try:
        headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
        connection.request("POST", "/predict", body, headers)
        response = connection.getresponse()
        is_ours = json.loads(response.read()).get("path") == file.name
    except (OSError, ValueError, http.client.HTTPException) as error:
        connection.close()
        return Reply(type(error).__name__, None, time.monotonic() - began)
    outcome = "another's answer" if response.status == 200 and not is_ours else str(response.status)
    return Reply(outcome, response.getheader("Budwood-Revision"), time.monotonic() - began)


def run_clients(address, files, clients, seconds):
    """Each client sends its next file as soon as it has an answer."""
    deadline = time.monotonic() + seconds

    def client(number):
        replies = []
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            for file in cycle(files[number::clients]):
                replies.append(post(connection, file))
                if time.monotonic() > deadline:
                    break
        return replies

    with ThreadPoolExecutor(clients) as pool:
        return [reply for replies in pool.map(client, range(clients)) for reply in replies]


def run_predict(model, files, fast, seconds):
    """Whole calls, so that every image that is computed is counted."""
    deadline, images = time.monotonic() + seconds, 0
    while not images or time.monotonic() < deadline:
        images += sum(isinstance(record, Prediction) for record in model.predict(files, fast=fast))
    return images


def cpu_seconds(pid):
    """On Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def timed(model, totals, clock):
    revision, began = model.info().revision, clock()
    yield
    totals["seconds"] += clock() - began
    totals["updates"] += model.info().revision - revision


def measure(model, address, pid, files, options):
    direct, served, replies = Counter(), Counter(), []
    clocks = time.process_time, partial(cpu_seconds, pid)
    our_clock, servers_clock = clocks if options.cpu_time else 2 * [time.monotonic]
    run_predict(model, files[: options.clients], options.fast, 0)  # Each warms up.
    run_clients(address, files, options.clients, 0)
    for _ in range(TURNS):
        with timed(model, direct, our_clock):
            direct["images"] += run_predict(model, files, options.fast, options.seconds / TURNS)
        with timed(model, served, servers_clock):
            replies += run_clients(address, files, options.clients, options.seconds / TURNS)

    errors = Counter(reply.outcome for reply in replies)
    served["images"] = errors.pop("200", 0)
    for totals in (direct, served):
        totals["images_a_second"] = totals["images"] / totals["seconds"]
    percentiles = statistics.quantiles((reply.seconds for reply in replies), n=100)
    return {
        "predict": direct,
        "serve": served,
        "ratio": served["images_a_second"] / direct["images_a_second"],
        "errors": errors,
        "revisions_that_answered": len({reply.revision for reply in replies} - {None}),
        "seconds_to_answer": {"median": percentiles[49], "99th percentile": percentiles[98]},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each of the two figures")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--update-every", type=float, default=5, metavar="SECONDS", help="0: never")
    parser.add_argument("--fast", action="store_true", help="for both")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on Linux")
    parser.add_argument("--files", type=int, default=FILES)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--image-size", type=int, default=DEFAULT_IMAGE_SIZE)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    if not 2 <= options.clients <= options.files:
        parser.error("give at least two clients, and at least as many files")
    torch.set_num_threads(options.threads)

    with tempfile.TemporaryDirectory() as place:
        folder, files = Path(place) / "model", []
        model = Model(
            folder, backbone=options.backbone, image_size=options.image_size, device="cpu"
        )
        model.learn(*load("textures", "train").per_class(5), task="textures", adapter="head")
        for number, content in enumerate(load("textures", "test").images[: options.files]):
            files.append(Path(place) / f"{number}.jpg")
            files[-1].write_bytes(content)
        updating = updates(folder, options.update_every) if options.update_every else nullcontext()
        with updating, server(folder, files[0], options.fast) as (address, pid):
            result = measure(model, address, pid, files, options)
    print(json.dumps(vars(options) | result, indent=1))
    sys.exit(1 if result["errors"] else 0)


if __name__ == "__main__":
    main()
