"""The MNIST columns of "Dark Experience for General Continual Learning" (Buzzega et al., 2020).

The figures, for a memory of 500, and the settings are from the first commit of aimagelab/mammoth.
"""

from dataclasses import replace

from budwood.bench.protocols import SHUFFLED
from budwood.bench.suites.base import Profile, Suite, column
from budwood.bench.suites.dssae import COPE, SMOKE

SPLIT = replace(
    COPE["mnist"], name="DER", hidden=100, whole_head=True, memory_size=500, learning_rate=0.03
)
PERMUTED = replace(
    SPLIT,
    tasks=20,
    by_domain=True,
    permuted=True,
    class_order=SHUFFLED,
    batch_size=128,
    learning_rate=0.2,
)
WHOLE_BATCH = {"replay_size": 128}
SOURCE = "DER's repository"
CAVEATS = {
    "ewc": ("its Fisher information comes from a task's last images, and not from all",),
    "lwf": ("no warm-up of the new outputs, and no weight decay",),
    "er-ace": ("a linear head, where its paper has a cosine one",),
}

SUITES = {
    "der-mnist": Suite(
        title="Split MNIST under DER's protocol",
        protocol=SPLIT,
        methods=("finetune", "ewc", "lwf", "er", "er-ace", "der++"),
        profiles={"smoke": SMOKE["mnist"], "laptop": Profile(seeds=3), "paper": Profile(seeds=10)},
        own_protocols={"er": replace(SPLIT, learning_rate=0.1)},
        options={"ewc": {"strength": 90}},
        published=column(
            SOURCE, {"finetune": 19.60, "ewc": 20.46, "lwf": 19.62, "er": 86.12, "der++": 91.00}
        ),
        caveats=CAVEATS,
    ),
    "permuted-mnist": Suite(
        title="MNIST in twenty domains, each with its pixels in another order",
        protocol=PERMUTED,
        methods=("finetune", "ewc", "er", "der++"),
        profiles={
            "smoke": replace(SMOKE["mnist"], changes={**SMOKE["mnist"].changes, "tasks": 5}),
            "laptop": Profile(),
            "paper": Profile(seeds=10),
        },
        own_protocols={"ewc": replace(PERMUTED, learning_rate=0.1)},
        options={"ewc": {"strength": 0.7}, "er": WHOLE_BATCH, "der++": WHOLE_BATCH},
        published=column(SOURCE, {"finetune": 40.70, "ewc": 75.79, "er": 80.60, "der++": 88.21}),
        caveats=CAVEATS,
    ),
}
