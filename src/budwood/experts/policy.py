"""The user's training options, and every threshold for growth and training."""

from dataclasses import dataclass

from budwood.adapters import ADAPTERS
from budwood.config import AdapterName
from budwood.errors import BudwoodError

# Validation
HELD_OUT = 400  # images of an expert
MOST_HELD_OUT_PER_CLASS = 100
VALIDATED_ONE_IN = 5  # of a class's images, at most

# Growth
FEWEST_TO_GROW = 20
IMAGES_TO_FIND_NEAREST = 64
# Novelty is in nats a dimension. Between these two it cannot tell a new domain from new classes
# or a new camera, and the thresholds below decide.
FAMILIAR, ALIEN = 0.15, 0.6
ALIEN_ALONE = 0.9  # for one class, which is unlike even the rest of its domain
WELL_SERVED = 0.95  # the accuracy from which an expert's features will do for new classes
# How many times further off than a domain's own images another's lie, by routing features (looks)
# and by final features (content).
FAR_IN_LOOKS, FAR_IN_CONTENT, CONTENT_OVER_LOOKS = 1.9, 3, 2.3
BROAD_CLASSES = 4  # with fewer, those distances must be larger in proportion

# Whether to train an adapter, and to keep it
TUNABLE: AdapterName = "sign-rkr"
FEWEST_TO_TRAIN = 120
LARGE_UPDATE = 0.5  # of the expert's images. Trying only then bounds what trials cost in all.
# The held-out error that leaves room for a gain: more for a first adapter, which is a gamble.
ROOM_FOR_FIRST, ROOM_FOR_MORE = 0.1, 0.04
SIGNIFICANT = 1.64  # McNemar's z

# Training
EPOCHS, FEWEST_STEPS, MOST_STEPS = 6, 40, 320
BATCH = 32
POOL_BYTES, POOL_IMAGES = 400_000_000, 2560  # of the shared blocks' output, cached at a time
HIGHEST_RANK = 1024
AUGMENTED_WEIGHT = 2  # an augmented image's change counts as this many images' variation

# Pseudo-replay
REPLAYED = 14  # of each batch
# A mean of fewer images would be too like a picture to keep, and too unlike its class.
FEWEST_FOR_PROTOTYPE, MOST_FOR_PROTOTYPE = 5, 24
MOST_PROTOTYPES = 128  # With more classes an expert keeps none, and its adapter stays as it is.
PROTOTYPE_COVERAGE = 0.75  # of the old classes that an update lacks
# How often prototypes must be recognised: at the least, and as a share of how often images are.
LEAST_PROTOTYPE_ACCURACY, RELATIVE_PROTOTYPE_ACCURACY = 0.3, 0.8
DRIFT_BATCHES, DRIFT_RIDGE = 16, 0.3


@dataclass(frozen=True)
class TrainingOptions:
    """Without an adapter's name, one is trained only if it gains."""

    adapter: AdapterName | None = None
    rank: int | None = None
    epochs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.adapter is not None and self.adapter not in ADAPTERS:
            raise BudwoodError(
                f"There is no adapter '{self.adapter}'. Choose from: {', '.join(ADAPTERS)}."
            )
        for option, value in (("rank", self.rank), ("number of epochs", self.epochs)):
            if value is not None and value < 1:
                raise BudwoodError(f"The {option} must be at least 1, not {value}.")
        if (self.rank or 0) > HIGHEST_RANK:
            raise BudwoodError(f"The rank must be at most {HIGHEST_RANK}, not {self.rank}.")
        check_seed(self.seed)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise BudwoodError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")
