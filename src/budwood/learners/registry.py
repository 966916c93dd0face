"""Every stream method, by its name on the command line."""

from budwood.learners.base import Learner
from budwood.learners.dssae import DSCNNE, DSSAE
from budwood.learners.er import ExperienceReplay
from budwood.learners.finetune import Finetune

LEARNERS: dict[str, type[Learner]] = {
    "dssae": DSSAE,
    "dscnne": DSCNNE,
    "finetune": Finetune,
    "er": ExperienceReplay,
}
