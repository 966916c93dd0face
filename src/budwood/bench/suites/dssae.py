"""The tables of "Dynamic Scalable Self-Attention Ensemble..." (Ye and Bors), and its λ sweep.

Its Table 1 cites rows from two protocols: CoPE's (De Lange and Tuytelaars, 2021) and GMED's (Jin
et al., 2021). Its Table 2, with fuzzy boundaries, appears to use GMED's.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from budwood.bench.protocols import BaseProtocol, OnePass
from budwood.bench.suites.base import BRIEFLY, Caveats, Figures, Options, Profile, Suite, column

# Percentages, each with its deviation over five seeds: on MNIST, on CIFAR-10, and on a third set.
Table = Mapping[str, tuple[tuple[float, float], ...]]
TABLE_1: Table = {  # CIFAR-100
    "finetune": ((19.75, 0.05), (18.55, 0.34), (3.53, 0.04)),
    "gem": ((93.25, 0.36), (24.13, 2.46), (11.12, 2.48)),
    "icarl": ((83.95, 0.21), (37.32, 2.66), (10.80, 0.37)),
    "er": ((92.16, 0.75), (42.48, 3.04), (19.57, 1.79)),
    "mir": ((93.20, 0.36), (42.80, 2.22), (20.00, 0.57)),
    "gss": ((92.47, 0.92), (38.45, 1.41), (13.10, 0.94)),
    "cope-ce": ((91.77, 0.87), (39.73, 2.26), (18.33, 1.52)),
    "cope": ((93.94, 0.20), (48.92, 1.32), (21.62, 0.69)),
    "er-gmed": ((82.67, 1.90), (34.84, 2.20), (20.93, 1.60)),
    "er-augmented-gmed": ((82.21, 2.90), (47.47, 3.20), (19.60, 1.50)),
    "curl": ((92.59, 0.66),),
    "cn-dpm": ((93.23, 0.09), (45.21, 0.18), (20.10, 0.12)),
    "dynamic-ocm": ((94.02, 0.23), (49.16, 1.52), (21.79, 0.68)),
    "dssae": ((95.23, 0.18), (51.36, 1.12), (23.35, 1.08)),
}
TABLE_2: Table = {  # mini-ImageNet
    "finetune": ((21.53, 0.1), (20.69, 2.4), (3.05, 0.6)),
    "er": ((79.74, 4.0), (37.15, 1.6), (26.47, 2.3)),
    "mir": ((84.80, 1.9), (38.70, 1.7), (25.83, 1.5)),
    "er-gmed": ((82.73, 2.6), (40.57, 1.7), (28.20, 0.6)),
    "mir-gmed": ((86.17, 1.7), (41.22, 1.1), (26.86, 0.7)),
    "dssae": ((89.72, 1.5), (43.27, 1.2), (29.87, 0.9)),
}
TABLE_3: Table = {"dscnne": ((94.12, 0.24), (50.27, 1.02), (22.76, 1.05))}  # CIFAR-100


def published(number: int, table: Table, data: str, third: str = "cifar100") -> Figures:
    rows = {
        m: dict(zip(("mnist", "cifar10", third), row, strict=False)) for m, row in table.items()
    }
    return column(
        f"DSSAE, Table {number}", {m: row[data] for m, row in rows.items() if data in row}
    )


COPE = {
    "mnist": OnePass(
        name="CoPE", data=("mnist",), tasks=5, image_size=28, channels=1, network="mlp", xavier=True
    ),
    "cifar10": OnePass(name="CoPE", data=("cifar10",), tasks=5, image_size=32, memory_size=1000),
    "cifar100": OnePass(name="CoPE", data=("cifar100",), tasks=20, image_size=32, memory_size=5000),
}
as_gmed = partial(replace, name="GMED", xavier=False, whole_head=True)
GMED: Mapping[str, OnePass] = {
    "mnist": as_gmed(COPE["mnist"], memory_size=500, train_per_class=500),
    "cifar10": as_gmed(COPE["cifar10"], memory_size=500, learning_rate=0.1),
    "cifar100": as_gmed(COPE["cifar100"], memory_size=10_000, learning_rate=0.03),
    "mini-imagenet": as_gmed(
        COPE["cifar100"],
        data=("mini-imagenet",),
        image_size=84,
        memory_size=10_000,
        learning_rate=0.1,
    ),
}
OWN_RATES = {"cifar10": {"gem": 0.005}, "cifar100": {"icarl": 0.01}}

# A method's own defaults are its source's settings for MNIST.
FLIPPED: Mapping[str, Options] = {
    "er-augmented": {"flip": True},
    "er-augmented-gmed": {"flip": True},
    "dytox": {"flip": True},
}
PHOTO_EXPERTS = {
    "short_memory": 1000,
    "autoencoder_steps": 4000,
    "classifier_steps": 1000,
    "latent": 64,
    "least_usage": 0,
}
LEAKING = ("dssae-boundaries", "dssae-per-task")
DSSAE_ON_PHOTOGRAPHS: Mapping[str, Options] = {
    **{name: {"photographs": True, "threshold": 0} for name in ("dssae", "dscnne", LEAKING[1])},
    LEAKING[0]: {"photographs": True},
}
TWENTY_TASKS = {"task_steps": 5000}  # CURL's 100,000 steps in all
OPTIONS: Mapping[str, Mapping[str, Options]] = {
    "mnist": {
        "icarl": {"distillation": 0.1},
        # The stride and the crop were chosen on held-out training images.
        "er-augmented": {"padding": 1},
        "er-augmented-gmed": {"padding": 1, "stride": 5},
        "er-gmed": {"stride": 5},
        "mir-gmed": {"stride": 5},
    },
    "cifar10": {
        **FLIPPED,
        **DSSAE_ON_PHOTOGRAPHS,
        "gem": {"task_memory": 200},
        "icarl": {"distillation": 0.1},
        "cope": {"learning_rate": 0.005, "dimension": 256},
        "cn-dpm": {
            **PHOTO_EXPERTS,
            "log_alpha": -450,
            "autoencoder_rate": 2e-4,
            "classifier_rate": 5e-3,
            "rate_after_sleep": 0.1,
        },
    },
    "cifar100": {
        **FLIPPED,
        **DSSAE_ON_PHOTOGRAPHS,
        "gem": {"task_memory": 250, "steps": 5},
        "icarl": {"steps": 5, "distillation": 0.01},
        "gss": {"steps": 5},
        "curl": TWENTY_TASKS,
        "cope": {
            "learning_rate": 0.005,
            "temperature": 0.05,
            "momentum": 0.9,
            "dimension": 256,
            "steps": 5,
        },
        "cn-dpm": {
            **PHOTO_EXPERTS,
            "log_alpha": -300,
            "autoencoder_rate": 1e-4,
            "classifier_rate": 2e-4,
            "rate_after_sleep": 0.2,
        },
    },
    "mini-imagenet": {
        **DSSAE_ON_PHOTOGRAPHS,
        "finetune": {"steps": 3},
        "er": {"steps": 3},
        "icarl": {"distillation": 0.01},
        "curl": TWENTY_TASKS,
        "er-augmented": {"flip": True, "steps": 3},
        "mir": {"candidates": 25, "steps": 3},
        "er-gmed": {"steps": 3},
        "er-augmented-gmed": {"flip": True, "steps": 3},
        "mir-gmed": {"candidates": 25, "steps": 3},
    },
}

EDITING = ("er-gmed", "er-augmented-gmed", "mir-gmed")
# The methods for which we have no settings from the source for that data set.
NO_SETTINGS = {
    "mnist": (),
    **dict.fromkeys(("cifar10", "cifar100"), (*EDITING, "curl", "dynamic-ocm")),
    "mini-imagenet": (
        *(*EDITING, "curl", "dynamic-ocm"),
        *("cope-ce", "cope", "icarl", "gss", "gem", "cn-dpm"),
    ),
}
BORROWED = "the method's own settings are its source's for MNIST"
OWN_STRIDE = "a stride of 5, where the source's example has 0.1"
CAVEATS: Caveats = {
    **dict.fromkeys(
        ("dssae", "dscnne"),
        (
            "softmax for Eq. 4's sigmoid",
            "the paper gives no sizes, steps or λ, so these are ours",
        ),
    ),
    "dssae-boundaries": ("leaks the task: it grows at the true boundaries",),
    "dssae-per-task": ("leaks the task: one expert is chosen for a whole test task",),
    "dynamic-ocm": (
        "a few steps for each batch, where the source takes 100 epochs",
        "a loss shift of 3, not 10",
        "a component starts as a copy of the last, and shares no layers",
    ),
    "curl": ("many passes over each task, as in its source, where the protocol makes one",),
    "cn-dpm": ("no weight decay, where the source has 1e-5",),
}
ALL_CANDIDATES = (
    "candidates come from the whole memory, where the source leaves out the current task"
)
PURE_TESTS = "each task's test images are its own, where GMED's code mixes those too"
# It assigns views of tensors to each other, so the second assignment changes nothing.
TRUE_SWAP = "images are swapped, where GMED's code only copies the next task's into the earlier one"

# The cheapest first, so that a run that is stopped early has the most to show.
REPLAY = ("finetune", "er", "er-augmented", "mir", "er-gmed", "er-augmented-gmed", "mir-gmed")
FUZZY = ("finetune", "er", "mir", "er-gmed", "mir-gmed", "experts", "dssae")
EVERY = (
    *REPLAY,
    *("cope-ce", "cope", "icarl", "experts", "dssae", "dscnne", *LEAKING, "dynamic-ocm"),
    *("gss", "gem", "curl", "cn-dpm"),
)


def smoke(train: int, test: int, memory: int, **fewer: int) -> Profile:
    changes = {"train_per_class": train, "test_per_class": test, "memory_size": memory, **fewer}
    return Profile(changes=changes, options=BRIEFLY)


SMOKE = {
    "mnist": smoke(500, 100, 500),
    "cifar10": smoke(30, 20, 100),
    "cifar100": smoke(15, 10, 100, classes=20, tasks=4),
    "mini-imagenet": smoke(10, 10, 50, classes=10, tasks=2),
}
LAPTOP = {
    "mnist": Profile(seeds=3, slow=("gem", "curl", "cn-dpm")),
    "cifar10": Profile(methods=("experts", "dssae", "finetune", "er", "cope")),
    "cifar100": Profile(methods=("experts", "dssae", "er", "cope"), options={"cope": {"steps": 1}}),
    "mini-imagenet": Profile(
        changes={"train_per_class": 50, "test_per_class": 20, "memory_size": 1000},
        methods=("experts", "dssae", "er"),
    ),
}
NAMES = {
    "mnist": "MNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "mini-imagenet": "mini-ImageNet",
}


def options(data: str, protocol: OnePass) -> Mapping[str, Options]:
    """Under GMED's protocol, `er` takes the loss of its code."""
    chosen = OPTIONS[data]
    if protocol.name != "GMED":
        return chosen
    changes: dict[str, Options] = {"er": {"summed": True}}
    if data == "cifar10":  # The buffer is half of CoPE's, and an expert needs as many steps.
        changes["dssae"] = {"steps_per_batch": 6}
    return {**chosen, **{name: {**chosen.get(name, {}), **each} for name, each in changes.items()}}


def caveats(data: str, protocol: OnePass) -> Caveats:
    borrowing = {method: (*CAVEATS.get(method, ()), BORROWED) for method in NO_SETTINGS[data]}
    mir = () if protocol.name == "GMED" else (ALL_CANDIDATES,)  # GMED's code draws as we do
    strides = dict.fromkeys(EDITING, (OWN_STRIDE,))
    return {**CAVEATS, **strides, **borrowing, "mir": mir}


def sharp(data: str) -> Suite:
    protocol = COPE.get(data, GMED[data])
    own: dict[str, BaseProtocol] = dict.fromkeys(("er-augmented", *EDITING), GMED[data])
    for method, rate in OWN_RATES.get(data, {}).items():
        own[method] = replace(protocol, learning_rate=rate)
    return Suite(
        title=f"Split {NAMES[data]}: one pass, from scratch",
        protocol=protocol,
        methods=EVERY,
        profiles={"smoke": SMOKE[data], "laptop": LAPTOP[data], "paper": Profile(seeds=5)},
        own_protocols=own,
        options=options(data, protocol),
        published=published(1, TABLE_1, data) | published(3, TABLE_3, data),
        caveats=caveats(data, protocol),
    )


def fuzzy(data: str) -> Suite:
    suite, protocol = sharp(data), replace(GMED[data], fuzziness=1 / 8)
    mixing = (PURE_TESTS,) if data == "mini-imagenet" else (PURE_TESTS, TRUE_SWAP)
    laptop = Profile(seeds=3) if data == "mnist" else replace(LAPTOP[data], methods=FUZZY[-2:])
    return replace(
        suite,
        title=f"Split {NAMES[data]} with fuzzy boundaries",
        protocol=protocol,
        methods=FUZZY,
        profiles={**suite.profiles, "laptop": laptop},
        own_protocols={},
        options=options(data, protocol),
        caveats={**caveats(data, protocol), data: mixing},
        published=published(2, TABLE_2, data, "mini-imagenet"),
    )


SWEEP = Suite(
    title="DSSAE's Figure 2: experts and accuracy against λ, on Split MNIST",
    protocol=COPE["mnist"],
    methods=(*(f"dssae@{threshold}" for threshold in (15, 25, 35, 45, 60, 90)), "dssae"),
    profiles={"smoke": SMOKE["mnist"], "laptop": Profile(), "paper": Profile(seeds=5)},
    published=published(1, {"dssae": TABLE_1["dssae"]}, "mnist"),
    caveats=CAVEATS,
)

SUITES = {
    **{f"split-{data}": sharp(data) for data in NAMES},
    **{f"fuzzy-{data}": fuzzy(data) for data in NAMES},
    "dssae-lambda": SWEEP,
}
