"""The tables of "Continual Learning in Vision Transformer" (Takeda and Yanai)."""

from collections.abc import Mapping
from dataclasses import replace

from budwood.bench.protocols import NamedTasks
from budwood.bench.suites.base import Figures, Profile, Published, Suite

RESNET = "timm/resnet18.tv_in1k"  # torchvision's
RESNET_A1 = "timm/resnet18.a1_in1k"
VIT = "google/vit-base-patch16-224"
SWIN_TINY = "microsoft/swin-tiny-patch4-window7-224"
SWIN_BASE = "microsoft/swin-base-patch4-window7-224"

# Each row has the accuracy on ResNet-18, ViT and Swin, then the millions of parameters on each.
Table = Mapping[str, tuple[float, float, float, float, float, float]]
TABLE_2: Table = {
    "full": (0.833, 0.857, 0.876, 111.72, 856.59, 11.98),
    "head": (0.727, 0.791, 0.768, 11.22, 85.73, 1.22),
    "rkr": (0.794, 0.843, 0.858, 11.74, 89.88, 1.43),
    "piggyback": (0.804, 0.838, 0.875, 14.71, 112.27, 1.56),
    "mask-rkr": (0.781, 0.840, 0.841, 11.28, 86.26, 1.24),
    "mask-rkr-k+": (0.796, 0.845, 0.858, 11.74, 89.87, 1.43),
}
TABLE_3: Table = {
    "full": (0.678, 0.888, 0.902, 112.18, 858.76, 868.46),
    "head": (0.523, 0.871, 0.887, 11.68, 86.57, 87.77),
    "rkr": (0.545, 0.885, 0.892, 12.20, 90.71, 92.34),
    "piggyback": (0.440, 0.881, 0.805, 15.17, 113.11, 113.94),
    "mask-rkr": (0.557, 0.879, 0.870, 11.75, 87.10, 88.35),
    "mask-rkr-k+": (0.582, 0.885, 0.894, 12.43, 90.71, 92.30),
}
TABLE_4: Table = {
    "full": (0.776, 0.816, 0.842, 111.91, 857.39, 594.62),
    "head": (0.567, 0.625, 0.682, 11.32, 85.89, 59.59),
    "rkr": (0.714, 0.791, 0.840, 11.58, 87.97, 61.49),
    "piggyback": (0.723, 0.809, 0.839, 13.07, 99.16, 68.75),
    "mask-rkr": (0.695, 0.775, 0.824, 11.38, 86.36, 60.02),
    "mask-rkr-k+": (0.720, 0.778, 0.831, 11.52, 87.67, 61.39),
}
# The paper's ticks are misprinted, so its rows are matched by their parameter counts.
TABLE_5: Table = {
    "rkr": TABLE_2["rkr"],
    "mask-lm": (0.792, 0.848, 0.859, 11.55, 88.51, 1.37),
    "mask-rm": (0.792, 0.842, 0.850, 11.51, 88.51, 1.35),
    "mask-lm-rm": (0.780, 0.844, 0.846, 11.33, 87.07, 1.28),
    "mask-f": (0.794, 0.845, 0.858, 11.69, 89.15, 1.40),
    "mask-lm-f": (0.795, 0.846, 0.846, 11.51, 89.15, 1.33),
    "mask-rm-f": (0.790, 0.836, 0.843, 11.47, 87.71, 1.31),
    "mask-rkr": TABLE_2["mask-rkr"],
}
TABLE_6: Table = {
    "mask-f": TABLE_5["mask-f"],
    "mask-product": (0.805, 0.845, 0.847, 14.41, 110.05, 1.55),
    "mask-rkr": TABLE_2["mask-rkr"],
}

CIFAR = NamedTasks(name="Mask-RKR", data=("cifar100",), tasks=10, image_size=32, backbone=RESNET)
IMAGENET = replace(CIFAR, data=("imagenet",), image_size=224)
DOMAINS = replace(
    CIFAR, data=("textures", "gtsrb", "svhn", "ucf101", "flowers"), tasks=1, image_size=72
)


def scale(train: int, test: int, epochs: int) -> dict[str, int]:
    return {"train_per_class": train, "test_per_class": test, "epochs": epochs}


CIFAR_PROFILES = {
    "smoke": Profile(
        changes={"classes": 30, "tasks": 3, **scale(50, 100, 4)},
        for_other_backbones={"classes": 20, "tasks": 2, **scale(20, 10, 2)},
    ),
    "laptop": Profile(
        changes={"epochs": 5},
        for_other_backbones={"classes": 30, "tasks": 3, **scale(200, 100, 5)},
    ),
    "paper": Profile(),
}
IMAGENET_PROFILES = {
    "smoke": Profile(
        changes={"classes": 20, "tasks": 2, "image_size": 64, **scale(20, 10, 2)},
        for_other_backbones=scale(10, 5, 1),
    ),
    "laptop": Profile(
        changes={"classes": 100, "image_size": 112, **scale(50, 20, 5)},
        for_other_backbones={"classes": 30, "tasks": 3, "epochs": 3},
    ),
    "paper": Profile(),
}
FAR = {"data": ("textures", "gtsrb")}
DOMAINS_PROFILES = {
    "smoke": Profile(
        changes={**FAR, "classes": 10, **scale(30, 10, 3)}, for_other_backbones=scale(10, 5, 1)
    ),
    "laptop": Profile(changes={**FAR, **scale(150, 50, 10)}, for_other_backbones=scale(40, 20, 5)),
    "paper": Profile(),
}


def suite(
    title: str,
    protocol: NamedTasks,
    profiles: Mapping[str, Profile],
    source: str,
    table: Table,
    swin: str = SWIN_TINY,
) -> Suite:
    rows = table if "head" in table else {"head": TABLE_2["head"], **table}  # for the gains
    published: Figures = {
        method: {
            backbone: Published(
                f"Mask-RKR, {source if method in table else 'Table 2'}",
                row[i],
                parameters=1e6 * row[3 + i],
                gain=None if method == "head" else round(row[i] - rows["head"][i], 3),
            )
            for i, backbone in ((0, RESNET), (0, RESNET_A1), (1, VIT), (2, swin))
        }
        for method, row in rows.items()
    }
    return Suite(
        title=title,
        protocol=protocol,
        methods=(*rows, "sign-rkr", "sign-rkr-k+", "experts"),
        profiles=profiles,
        published=published,
        caveats={SWIN_TINY: ("the paper's Swin-Tiny is not the standard one, by its size",)},
    )


SUITES = {
    "cifar100-tasks": suite(
        "Mask-RKR's Experiment 1: CIFAR-100 in ten tasks", CIFAR, CIFAR_PROFILES, "Table 2", TABLE_2
    ),
    "imagenet-tasks": suite(
        "Mask-RKR's Experiment 2: ImageNet-1k in ten tasks",
        IMAGENET,
        IMAGENET_PROFILES,
        "Table 3",
        TABLE_3,
        SWIN_BASE,
    ),
    "domain-tasks": suite(
        "Mask-RKR's Experiment 3: a domain per task", DOMAINS, DOMAINS_PROFILES, "Table 4", TABLE_4
    ),
    "masked-factors": suite(
        "Mask-RKR's Table 5: which factors to mask", CIFAR, CIFAR_PROFILES, "Table 5", TABLE_5
    ),
    "mask-placement": suite(
        "Mask-RKR's Table 6: where to put the mask", CIFAR, CIFAR_PROFILES, "Table 6", TABLE_6
    ),
}
