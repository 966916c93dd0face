"""The user's training options, and every threshold that decides a result."""

from dataclasses import dataclass

from budwood.adapters import ADAPTERS
from budwood.config import AdapterName
from budwood.errors import BudwoodError

# Statistics and heads
MOST_ROWS = 5120  # of an expert. Past it, all but `VALIDATED` are folded into sums.
VALIDATED = 1024  # images of an expert
MOST_SCORES = 2_500_000  # of validated images for classes
LARGEST_GROUP = 32  # of near-duplicates, which are held out together
AUGMENTED_WEIGHT = 2  # an augmented image's change counts as this many images' variation
# The ridge is the mean variance times PRIOR × width / images: strong for a few, fading with more.
PRIOR, LEAST_RIDGE = 0.15, 1e-3
# What a unit of weight costs a reading, in nats: over the groups, and over their square root.
STURDY_PRICE, FRAGILE_PRICE = 0.25, 0.1
DAMPING = 0.1  # of what augmentation moves in the sturdy reading, beside the gap between classes
UNTESTED_WEIGHT = 5.0  # of the sturdy reading, where no image can be held out
SETTINGS_PRICE = 0.5  # likewise, of the fragile views' whole say between two settings
SETTINGS_LEAD = 0.5  # of the sturdy head's lead between them: the rest may be the setting's doing
SETTINGS_GAP = 1.8  # times the widest gap within a side, from which two sides are two settings

# What a lesson may do
WORSE = 0.05  # a fall in accuracy that the user is told of
LOOKS_LIKE = 0.9  # the score for another class, from which a label is queried
BY_CHANCE = 0.005  # or the chance of so many of a label's images going to that class
MOST_DROPPED = 0.5  # of what an expert knows, by one lesson that is not forced

# Photometric augmentation
GAIN = (0.4, 1.35)
TINT = 0.15  # deviation of each channel's log gain
MOST_NOISE = 12  # deviation, in levels of 255
COARSEST_GRAIN = 4  # pixels

# Routing
DENSITY_RANK = 32
# A fit to n images explains new ones worse by about 1.6/√n nats a dimension. Half of that is
# given back, or a broad expert would take the images of every small one.
SMALL_SAMPLE_CREDIT = 0.8
LOOKS = 4  # what a nat a dimension of the density counts for, beside a class's remoteness
HESITATION = 0.3  # what the head's own uncertainty counts for in an expert's doubt

# Unknown
HEAD_SIGNALS = (1.0, 1.0)  # what a low best logit and hesitation count for, beside the views
LEAST_SPREAD = 0.02  # of a signal: one that never varies must not make every image strange
TAIL = 2  # deviations beyond the strangest held-out image, at which the level reaches 1

# The paired test, for growth and adapters alike
SIGNIFICANT = 1.7  # standard errors: Student's t at 5%, for the 20 to 30 groups of a small trial

# Growth. Novelty is the log of how much nearer images lie to their own side's other classes.
FEWEST_TO_GROW = 20
COMPARED = 64  # images of a lesson, by which its nearest expert is found
# The margin, from so many classes on: the fewer, the more unlike even the rest of their domain.
NOVEL = {1: 0.6, 2: 0.2, 20: 0.15}
# The most by which two lots of one domain have less in common across than within each, and than
# within the narrower.
KIN, KIN_OF_NARROWER = 1.0, 0.7
# How much further than usual a class may lie from a named task, to join it without that name: on
# average, and from the nearest few images. It gets more by its own spread, or if its lesson joins.
ESTRANGED, NEIGHBOURLY, NEAREST = 0.25, 0.15, 3
OWN_MEASURE, WITH_ITS_LESSON = 0.15, 0.15
CAMERA_DIRECTIONS, NOVEL_PAST_CAMERA = 16, 0.12  # what must remain once those are taken out

# Adapting to a camera without labels
FIT_TO_GUESS = 0.85  # the sturdy head's held-out accuracy
GUESSED_SHARES = (0.3, 0.6, 0.8)  # of the images that a class wins, in each round

# When to try an adapter
TUNABLE: AdapterName = "sign-rkr"
FEWEST_TO_TRAIN = 120
ROOM_TO_GAIN = 0.05  # held-out error
REGROWN = 1.5  # times the images at the last trial, so all trials cost at most three of the last
HELD_OUT_ONE_IN = 5  # of a class's pictures, which the adapter is trained without

# Training
EPOCHS, FEWEST_STEPS, MOST_STEPS = 6, 40, 320
BATCH = 32
POOL_BYTES, POOL_IMAGES = 400_000_000, 2560  # of the shared blocks' output, cached at a time
HIGHEST_RANK = 1024

# Good parts
BANK = 4096  # good patches, and as many regions
REGIONS_ACROSS = 8
SPOT_SHARE = 0.01  # of an image's patches: the strangest, which it is judged by
GOOD_EXAMPLES, OTHER_EXAMPLES = 256, 512  # images, from which the threshold and the defects come
EXAMPLE_SHARE = 1 / 8  # of an example's patches: enough to hold its strangest under a later bank
TWINS = 5  # A good part is judged without the scenes most like it, which may share its flaw.
# Shares of the usual distance between two good patches, which sets the scale of any backbone.
SAME_SCENE = 0.2  # within which every region of a near-duplicate lies
UNMEASURED = 0.5  # what is allowed where near-duplicates are all that there is to measure
# Times the median strangeness, at least. A part that only lies askew has strange regions.
FAR_OUT, STRAY_BY_REGIONS = 1.5, 2
LEAST_DEVIATION = 0.01  # of strangeness
SUSPECT = 0.75  # deviations of strangeness: below, a part is likelier to be good; above, less so
SUSPICION = 2  # logits, for each deviation
MOST_TRUST = 2  # deviations, so that whole images can still tell what patches miss, such as colour

# Copies. The first two are shares of the usual squared distance to a tenth neighbour.
NEIGHBOURS = 10
COPY = 0.02  # between marks, for a picture that was saved again
NEAR_DUPLICATE = 0.25  # between features
BURST = 0.25  # of the mean squared distance between a class's images, in the views of a scene
ORIGINALS_TRIED = 5  # for a turned or cropped copy
# Its misfit is at most these shares of its own variance and of the usual candidate's misfit.
MISFIT, MISFIT_OF_RIVALS = 0.1, 0.125

# Labels
CLEAR_ODDS = 2  # A label is suspect while it is less than this many times as likely as its rival.
LABEL_REACH = 0.2  # of the median squared distance: how far what a label teaches is taken to go
DOUBT_POWER = 10  # of the unknown level, as doubt: 0.6 at 0.95, and 0.1 at 0.8
SMALLEST_NEW_CLASS = 3  # unknown images that are alike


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


def check_keep(keep: int | None) -> None:
    if keep is not None and keep < 0:
        raise BudwoodError(f"Keep 0 or more pictures of each class, not {keep}.")
