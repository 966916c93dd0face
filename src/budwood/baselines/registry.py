"""The published methods that need no backbone, by name. `bench.methods` adds the others."""

from budwood.baselines.built_in import BuiltIn
from budwood.baselines.cn_dpm import CNDPM
from budwood.baselines.cope import CoPE, CoPECE
from budwood.baselines.curl import CURL
from budwood.baselines.dssae import DSCNNE, DSSAE
from budwood.baselines.dynamic_ocm import DynamicOCM
from budwood.baselines.dytox import DyTox
from budwood.baselines.er import AugmentedReplay, ExperienceReplay
from budwood.baselines.finetune import Finetune
from budwood.baselines.gem import GEM
from budwood.baselines.gmed import GMED, MIRGMED, AugmentedGMED
from budwood.baselines.gss import GSS
from budwood.baselines.icarl import ICaRL
from budwood.baselines.mir import MIR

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
