"""What someone would do without budwood. Each is given all the pictures at once."""

import math
import time
from functools import cache

import numpy as np
import timm
import torch
import torch.nn.functional as F
from sets import pixels_of

from budwood.backbones import choose_device, load_backbone, mixed_precision
from budwood.baselines.ranpac import best_ridge
from budwood.config import DEFAULT_BACKBONE
from budwood.experts.network import Network
from budwood.experts.views import FINAL, WITH_COMPANION

EPOCHS, BATCH = 15, 32
RANPAC_WIDTH = 10_000


def targets_of(data, classes):
    return torch.tensor([classes.index(label) for label in data.labels])


@cache
def _network(size):
    return Network(load_backbone(DEFAULT_BACKBONE, size, choose_device(None)), WITH_COMPANION)


def _views(data, size):
    parts = [_network(size).embed(few) for few in pixels_of(data.images, size).split(16)]
    return {view: torch.cat([part[view] for part in parts]) for view in WITH_COMPANION}


def _class_tokens(data, size):
    return _views(data, size)[FINAL][:, _network(size).backbone.meaning]


def _all_views(data, size):
    return torch.cat(list(_views(data, size).values()), dim=1)


def class_means(train, test, job, seed):
    """The nearest by angle, of DINOv2's last class token."""
    classes = train.classes
    totals = F.one_hot(targets_of(train, classes)).float().T @ _class_tokens(train, job.size)
    predicted = (_class_tokens(test, job.size) @ F.normalize(totals).T).argmax(dim=1)
    return {"accuracy": float((predicted == targets_of(test, classes)).float().mean())}


def logistic(train, test, job, seed, features=_class_tokens):
    """scikit-learn's defaults on standardised features. Nothing in it is random."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    model.fit(features(train, job.size), train.labels)
    return {"accuracy": model.score(features(test, job.size), test.labels)}


def logistic_on_views(train, test, job, seed):
    """On all that budwood's heads read, from the same two networks."""
    return logistic(train, test, job, seed, _all_views)


def ranpac(train, test, job, seed):
    """With no first-task adapter, which one class cannot train. Its sums ignore the order."""
    generator, classes = torch.Generator().manual_seed(seed), train.classes
    taught, asked = _class_tokens(train, job.size), _class_tokens(test, job.size)
    projection = torch.randn(taught.shape[1], RANPAC_WIDTH, generator=generator)
    taught, asked = ((x @ projection).relu().double() for x in (taught, asked))
    wanted = F.one_hot(targets_of(train, classes)).double()
    order = torch.randperm(len(taught), generator=generator)
    gram = taught @ taught.T  # the dual form of its ridge regression
    gram.diagonal().add_(best_ridge(taught[order], wanted[order]))
    predicted = (asked @ (taught.T @ torch.linalg.solve(gram, wanted))).argmax(dim=1)
    return {"accuracy": float((predicted == targets_of(test, classes)).float().mean())}


def retrained(train, test, job, seed):
    """All of an ImageNet ResNet-18, by one cycle of AdamW on randomly zoomed and shifted images."""
    torch.manual_seed(seed)
    classes, device, start = train.classes, choose_device(None), time.process_time()
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    network.to(device, memory_format=torch.channels_last)
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    def prepared(data):
        return ((pixels_of(data.images, job.size) / 255 - mean) / std).to(device)

    images, targets = prepared(train), targets_of(train, classes).to(device)
    batches = math.ceil(len(images) / BATCH)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=EPOCHS * batches)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).tensor_split(batches):
            with mixed_precision(device):
                logits = network(_cropped(images[rows]))
            optimiser.zero_grad()
            F.cross_entropy(logits.float(), targets[rows], label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    taken = time.process_time() - start
    with torch.no_grad():
        predicted = torch.cat([network.eval()(few) for few in prepared(test).split(BATCH)])
    right = np.array(classes)[predicted.argmax(dim=1).cpu()] == test.labels
    return {"accuracy": right.mean(), "cpu seconds": round(taken)}


def _cropped(images):
    zoom = torch.empty(len(images), 1, 1).uniform_(0.75, 1)
    shift = (1 - zoom) * torch.empty(len(images), 2, 1).uniform_(-1, 1)
    affine = torch.cat([zoom * torch.eye(2), shift], dim=2).to(images.device)
    grid = F.affine_grid(affine, images.shape, align_corners=False)
    cropped = F.grid_sample(images, grid, align_corners=False)
    return cropped.contiguous(memory_format=torch.channels_last)
