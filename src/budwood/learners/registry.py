"""The published methods that need no backbone, by name. `bench.methods` adds the others."""

from budwood.learners.built_in import BuiltIn
from budwood.learners.cn_dpm import CNDPM
from budwood.learners.cope import CoPE, CoPECE
from budwood.learners.curl import CURL
from budwood.learners.dssae import DSCNNE, DSSAE
from budwood.learners.dynamic_ocm import DynamicOCM
from budwood.learners.dytox import DyTox
from budwood.learners.er import ExperienceReplay
from budwood.learners.er_augmented import AugmentedReplay
from budwood.learners.finetune import Finetune
from budwood.learners.gem import GEM
from budwood.learners.gmed import GMED, MIRGMED, AugmentedGMED
from budwood.learners.gss import GSS
from budwood.learners.icarl import ICaRL
from budwood.learners.mir import MIR

LEARNERS: dict[str, type[BuiltIn]] = {
    "dssae": DSSAE,
    "dscnne": DSCNNE,
    "finetune": Finetune,
    "er": ExperienceReplay,
    "er-augmented": AugmentedReplay,
    "mir": MIR,
    "gem": GEM,
    "icarl": ICaRL,
    "gss": GSS,
    "cope": CoPE,
    "cope-ce": CoPECE,
    "er-gmed": GMED,
    "er-augmented-gmed": AugmentedGMED,
    "mir-gmed": MIRGMED,
    "curl": CURL,
    "cn-dpm": CNDPM,
    "dynamic-ocm": DynamicOCM,
    "dytox": DyTox,
}
