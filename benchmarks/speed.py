"""budwood beside its peers, in one run, on the same backbone, images and threads."""

import io
import os
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import peers
import torch
from measure import peak_megabytes, race, rates, run, seconds, settings
from PIL import Image
from sets import Set, as_files, as_parquet, load, pixels_of
from torch import nn

from budwood import Model
from budwood.adapters import ADAPTERS
from budwood.adapters.training import train
from budwood.backbones import fast_precision, load_backbone, mixed_precision
from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay
from budwood.config import DEFAULT_BACKBONE
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.policy import BATCH
from budwood.experts.training.sampler import BatchSampler
from budwood.model import repository_of

CPU, SIZE = torch.device("cpu"), 224
RANK = ADAPTERS["sign-rkr"].default_rank
SHARED_BLOCKS = 3


def default_model(folder, adapter="head"):
    """Shared by the benchmarks of a run. Images that it knows are not learned again."""
    model = Model(folder.parent / f"textures-{adapter}")
    model.learn(*load("textures", "train").per_class(3), adapter=adapter, epochs=1)
    return model, folder.parent / f"textures-{adapter}"


def predict(folder):
    """Images a second, from 640×480 JPEG files to labels, in a program that has started."""
    (plain, _), (adapted, _) = default_model(folder), default_model(folder, "sign-rkr")
    paths = as_files(peers.BATCH, folder)  # Short rounds let the rivals share any disturbance.
    rivals = {
        "transformers": partial(peers.transformers_predictor(), paths),
        "exact": partial(plain.predict, paths),
        "fast": partial(plain.predict, paths, fast=True),
        "fast, with an adapter": partial(adapted.predict, paths, fast=True),
        "8-bit products alone": partial(peers.bare_products(), len(paths)),
    }
    return rates(len(paths), rivals)


def command(folder):
    """Seconds for a whole process that labels 200 such files."""
    paths, (_, model) = as_files(200, folder), default_model(folder)
    rivals = {
        "transformers": partial(python, peers.__file__, *paths),
        "fast": partial(python, "-m", "budwood", "predict", model, folder, "--fast"),
    }
    return {name: round(taken, 1) for name, taken in race(rivals).items()}


def threads(folder):
    """Seconds for the whole `learn` command on 30 photographs. Run it beside other work."""
    path = as_parquet(load("coffee", "train").per_class(6), folder / "coffee.parquet")

    def learn(count):
        python("-m", "budwood", "learn", mkdtemp(dir=folder), path, "--threads", str(count))

    taken = race({count: partial(learn, count) for count in (1, 2)})
    return {count: round(each, 1) for count, each in taken.items()} | {"load": os.getloadavg()[0]}


@torch.no_grad()
def mixed(folder):
    """Images a second, from pixels, for a batch of 60 shuffled over 20 adapted experts."""
    model, tasks = Model(folder / "model"), load("cifar100", "train").per_class(4).in_groups(2)[:20]
    for number, task in enumerate(tasks):
        model.learn(*task, task=f"task{number}", adapter="sign-rkr", epochs=1, seed=number)
    order = torch.randperm(60, generator=torch.Generator().manual_seed(0))
    pixels = pixels_of([image for task in tasks for image in task.images[:3]], SIZE)[order]
    names = [f"task{row // 3}" for row in order.tolist()]
    experts = repository_of(model).read().method
    lora = peers.with_lora(sorted(set(names)), RANK, SHARED_BLOCKS).eval()

    def routed():
        batches = pixels.split(experts.batch_size)
        return [answer.expert for batch in batches for answer in experts.answer(batch, None)]

    def routed_fast():
        with fast_precision(CPU):
            routed()

    def peft():
        for start in range(0, len(names), peers.BATCH):
            rows = slice(start, start + peers.BATCH)
            lora(pixel_values=pixels[rows] / 255, adapter_names=names[rows])

    def plain():
        for batch in pixels.split(peers.BATCH):
            experts.backbone(batch)

    rivals = {"plain": plain, "peft": peft, "exact": routed, "fast": routed_fast}
    return rates(len(pixels), rivals) | {"experts reached": len(set(routed()))}


def trainer(name, steps):
    """All train in bfloat16 where the CPU has it. Ours includes drawing from its cache."""
    data = load("textures", "train").at_most(130)
    pixels = pixels_of(data.images, SIZE)
    if name.startswith("peft"):
        first_block = SHARED_BLOCKS if name == "peft, later blocks" else 0
        step = peers.peft_trainer(RANK, first_block, 10, partial(mixed_precision, CPU))
        targets = torch.tensor([data.classes.index(label) for label in data.labels])
        return lambda: [step(pixels[:BATCH], targets[:BATCH]) for _ in range(steps)]

    backbone, generator = load_backbone(DEFAULT_BACKBONE, SIZE, CPU), torch.Generator()
    if name == "ours, all patches":
        backbone.thin = lambda hidden, generator: hidden
    adapter = ADAPTERS["sign-rkr"](backbone, generator=generator)
    dataset = Dataset.of(pixels[: 4 * BATCH], data.labels[: 4 * BATCH])
    batches = BatchSampler(dataset, data.classes, backbone, adapter, generator).batches()
    head = nn.Linear(backbone.width, 10)
    return lambda: train(adapter, backbone, head, islice(batches, steps), steps)


def training(folder):
    """Images a second in steps of 32, and each process's peak memory."""
    names, steps = ["peft", "peft, later blocks", "ours", "ours, all patches"], 2
    speeds = rates(steps * BATCH, {name: trainer(name, steps) for name in names})
    here = str(Path(__file__).parent)
    code = "import sys; sys.path.insert(0, {!r}); import speed; speed.trainer({!r}, 2)()"
    memory = {name: peak_megabytes("-c", code.format(here, name)) for name in names}
    return speeds | {"megabytes": memory}


def replay(folder):
    """Images a second over 5,000 of Split MNIST, and the accuracy with each round's seed."""
    stream = sum(load("mnist", "train").at_most(5000).in_groups(2), Set([], []))
    test = load("mnist", "test").at_most(2000)
    images, test_images = pixels_of(stream.images, 28), pixels_of(test.images, 28)
    accuracies = {"avalanche": [], "ours": []}

    def setting_for(name):
        torch.manual_seed(seed := len(accuracies[name]))
        return Setting(28, channels=1, seed=seed)

    def score(name, predicted):
        accuracies[name].append(sum(map(str.__eq__, predicted, test.labels)) / len(predicted))

    def ours():
        learner = ExperienceReplay(setting_for("ours"))
        for start in range(0, len(images), 10):
            learner.observe(images[start : start + 10], stream.labels[start : start + 10])
        score("ours", learner.predict(test_images))

    def avalanche():
        classes = stream.classes
        targets = torch.tensor([classes.index(label) for label in stream.labels])
        network = peers.avalanche_replay(images, targets, setting_for("avalanche"))
        score("avalanche", [classes[i] for i in network(test_images[:, :1] / 255).argmax(dim=1)])

    return rates(len(images), {"avalanche": avalanche, "ours": ours}) | {"accuracy": accuracies}


def adding(folder):
    """Seconds to add 10 classes to 90, and to learn all 100: 50 images a class at 112 px."""
    data = load("cifar100", "train").per_class(50)
    first, last = data.in_groups(90)
    whole, added = (Model(folder / name, image_size=112) for name in ("whole", "added"))
    repository_of(whole).check()  # loads the backbone, which is start-up
    added.learn(*first, adapter="head")
    return {
        "all 100": round(seconds(partial(whole.learn, *data, adapter="head")), 1),
        "10 more": round(seconds(partial(added.learn, *last, adapter="head")), 1),
    }


def photos(folder):
    """Seconds for the whole `learn` command on 100 JPEG files of 12 megapixels, with defaults."""
    data = load("textures", "train").at_most(100)
    for number, (image, label) in enumerate(zip(*data, strict=True)):
        path = folder / "photos" / label.split("/")[1] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(io.BytesIO(image)).convert("RGB").resize((4000, 3000)).save(path, quality=90)
    learn = partial(python, "-m", "budwood", "learn", folder / "model", folder / "photos")
    return {"seconds": round(seconds(learn), 1)}


def start_up(folder):
    """Seconds from starting a process to its end."""
    (path,), (taught, model) = as_files(1, folder), default_model(folder)
    rivals = {
        "import torch": partial(python, "-c", "import torch"),
        "--help": partial(python, "-m", "budwood", "--help"),
        "info": partial(python, "-m", "budwood", "info", model),
        "predict": partial(python, "-m", "budwood", "predict", model, path),
    }
    times, firsts, seconds_after = race(rivals), [], []
    for number in range(settings.rounds):
        taught.learn([path], [f"new {number}"], task=taught.info().experts[0].name, adapter="head")
        firsts.append(seconds(rivals["predict"]))
        seconds_after.append(seconds(rivals["predict"]))
        taught.undo()
    times["first predict after a lesson"] = median(firsts)
    times["second predict after a lesson"] = median(seconds_after)
    return {name: round(taken, 3) for name, taken in times.items()}


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


if __name__ == "__main__":
    run([predict, command, start_up, threads, mixed, training, replay, adding, photos], __doc__)
