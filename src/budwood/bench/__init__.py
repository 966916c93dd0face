"""The papers' experiments, behind `budwood bench`. These names are for writing a method."""

from budwood.adapters import Adapter
from budwood.adapters.change import Change
from budwood.adapters.packing import Reader
from budwood.backbones import Backbone
from budwood.baselines.base import Learner, Needs, Setting
from budwood.baselines.parts.classifier import protocol_network
from budwood.baselines.parts.logs import log

__all__ = [
    "Adapter",
    "Backbone",
    "Change",
    "Learner",
    "Needs",
    "Reader",
    "Setting",
    "log",
    "protocol_network",
]
