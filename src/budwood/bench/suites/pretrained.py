"""Class-incremental learning on a pretrained backbone, and suites for a user's own data."""

from dataclasses import replace

from budwood.bench.protocols import NamedTasks, OnePass
from budwood.bench.suites.base import BRIEFLY, Profile, Published, Suite
from budwood.bench.suites.mask_rkr import RESNET, TABLE_2, scale
from budwood.config import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE

VIT_21K = "timm/vit_base_patch16_224.augreg_in21k"
RANPAC = OnePass(name="RanPAC", data=("cifar100",), tasks=10, image_size=224, backbone=VIT_21K)
METHODS = ("experts", "ranpac", "l2p")
UNAUGMENTED = "no augmentation, which the source has"

SMALL = {"backbone": DEFAULT_BACKBONE, "image_size": 84, "train_per_class": 20}
SMOKE = Profile(
    changes={**SMALL, "classes": 20, "tasks": 4, "test_per_class": 5},
    options=BRIEFLY,
    for_other_backbones={"train_per_class": 10},
)

CIFAR = Suite(
    title="Class-incremental CIFAR-100 on a pretrained backbone",
    protocol=RANPAC,
    methods=(*METHODS, "dytox"),
    own_protocols={
        "l2p": replace(RANPAC, name="MOS", tasks=20),
        "dytox": replace(RANPAC, name="DyTox"),
    },
    options={"dytox": {"flip": True}},
    memory_fits_one_task=True,
    published={
        "ranpac": {None: Published("RanPAC's repository", 0.922)},
        "l2p": {None: Published("MOS's repository", 0.7993)},
    },
    caveats={
        "experts": (
            "on a ViT it reads three class tokens and the mean patch, and its rivals one token",
        ),
        "ranpac": (UNAUGMENTED,),
        "l2p": (UNAUGMENTED, "each image picks its prompts, where the source's batch votes"),
        "dytox": ("plain self-attention for ConViT's, and a weaker augmentation",),
    },
    profiles={
        "smoke": SMOKE,
        "laptop": Profile(
            changes={
                **SMALL,
                "image_size": 168,
                "name": RANPAC.name,  # Every row has its ten tasks.
                "tasks": 10,
                "train_per_class": 50,
                "test_per_class": 20,
            },
            options={
                "dytox": {"epochs": 10, "balancing_epochs": 5, "width": 192, "heads": 6, "depth": 3}
            },
            methods=METHODS,
        ),
        "paper": Profile(),
    },
)

OWN_CLASSES = Suite(
    title="Your own data (--data), a few classes at a time",
    protocol=OnePass(
        name="own", data=(), tasks=5, image_size=DEFAULT_IMAGE_SIZE, backbone=DEFAULT_BACKBONE
    ),
    methods=(*METHODS, "finetune", "er", "dssae"),
    memory_fits_one_task=True,
    profiles={
        "smoke": replace(SMOKE, changes={**SMOKE.changes, "memory_size": 100}),
        "laptop": Profile(changes={"train_per_class": 50, "test_per_class": 20}),
        "paper": Profile(seeds=3),
    },
)

OWN_TASKS = Suite(
    title="Your own data (--data), in named tasks",
    protocol=NamedTasks(name="Mask-RKR", data=(), tasks=5, image_size=72, backbone=RESNET),
    methods=(*TABLE_2, "sign-rkr", "experts"),
    profiles={
        "smoke": Profile(
            changes={"classes": 20, "tasks": 2, **scale(30, 10, 3)},
            for_other_backbones=scale(10, 5, 1),
        ),
        "laptop": Profile(changes=scale(150, 50, 10), for_other_backbones=scale(40, 20, 5)),
        "paper": Profile(seeds=3),
    },
)

SUITES = {"cifar100-classes": CIFAR, "own-classes": OWN_CLASSES, "own-tasks": OWN_TASKS}
