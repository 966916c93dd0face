"""The finder's rival: torchvision's FCOS on a pretrained MobileNetV3, trained on the same pictures.

python benchmarks/detector.py bccd --epochs 30
"""

import argparse
import time
from collections import defaultdict
from statistics import fmean

import timm
import torch
from subjects_sets import load
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.ops import FeaturePyramidNetwork
from torchvision.transforms.functional import to_tensor

from budwood.config import COMPANION
from budwood.data import Box
from budwood.subjects.scoring import average_precision, matches

WIDTH, BATCH = 64, 4


class Pyramid(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.body = timm.create_model(
            f"hf-hub:{COMPANION}", True, features_only=True, out_indices=(2, 3, 4)
        )
        self.pyramid = FeaturePyramidNetwork(self.body.feature_info.channels(), WIDTH)

    def forward(self, pixels):
        maps = self.body(pixels.contiguous(memory_format=torch.channels_last))
        return self.pyramid({str(level): x for level, x in enumerate(maps)})


def example(image, records, classes):
    """Mirrored half of the time."""
    pixels, boxes = to_tensor(image), torch.tensor([r["box"] for r in records]).float().view(-1, 4)
    if torch.rand(()) < 0.5:
        pixels, boxes[:, [0, 2]] = pixels.flip(2), image.width - boxes[:, [2, 0]]
    labels = torch.tensor([classes.index(r["label"]) for r in records], dtype=torch.long)
    return pixels, {"boxes": boxes, "labels": labels}


def train(images, boxes, classes, size, epochs):
    anchors = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
    head = FCOSHead(WIDTH, 1, len(classes), num_convs=2)
    options = {"fixed_size": (size, size), "score_thresh": 0.05, "nms_thresh": 0.5}
    detector = FCOS(Pyramid(), len(classes), anchor_generator=anchors, head=head, **options).train()
    optimiser = torch.optim.AdamW(detector.parameters(), weight_decay=0.01)
    steps = epochs * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2e-3, total_steps=steps, pct_start=0.1
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            pixels, targets = zip(
                *(example(images[i], boxes[i], classes) for i in batch), strict=True
            )
            optimiser.zero_grad()
            sum(detector(list(pixels), list(targets)).values()).backward()
            nn.utils.clip_grad_norm_(detector.parameters(), 10)
            optimiser.step()
            schedule.step()
    return detector.eval()


@torch.no_grad()
def ap50(detector, images, boxes, classes):
    finds = defaultdict(list)
    for image, records in zip(images, boxes, strict=True):
        (out,) = detector([to_tensor(image)])
        rows = zip(*(out[name].tolist() for name in ("boxes", "labels", "scores")), strict=True)
        found = [Box(*edges, classes[label], score) for edges, label, score in rows]
        true = [Box(*record["box"], record["label"]) for record in records]
        for box, match in zip(found, matches(found, true), strict=True):
            finds[box.label].append((box.score, match is not None))
    labels = [record["label"] for records in boxes for record in records]
    return {name: average_precision(finds[name], labels.count(name)) for name in sorted({*labels})}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="bccd, or the aquarium's folder")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--size", type=int, default=448)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    (images, boxes), test = load(arguments.data, "learn"), load(arguments.data, "evaluate")
    classes = sorted({record["label"] for records in boxes for record in records})
    began = time.process_time()
    detector = train(images, boxes, classes, arguments.size, arguments.epochs)
    trained = time.process_time()
    scores = ap50(detector, *test, classes)
    each = (time.process_time() - trained) / len(test[0])
    print(f"AP50 {fmean(scores.values()):.1%}", {name: f"{ap:.1%}" for name, ap in scores.items()})
    print(f"CPU seconds: {trained - began:.0f} to train, {each:.2f} a picture")


if __name__ == "__main__":
    main()
