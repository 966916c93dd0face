"""Image classifiers that keep learning."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from budwood.errors import BackboneError, BudwoodError, DataError, ModelError
from budwood.results import (
    Calibration,
    Candidate,
    ClassResult,
    Cut,
    Decision,
    Embedding,
    Evaluation,
    ExpertInfo,
    Findings,
    Info,
    Mistake,
    Prediction,
    Promise,
    RevisionInfo,
    Screening,
    Suggestion,
    Suspect,
    Unreadable,
    Update,
    Withdrawal,
    Worse,
    Written,
)
from budwood.subjects.records import BoxEvaluation, ClassBoxes, FramePrediction, Subject, Visit

if TYPE_CHECKING:
    from budwood.data import Columns
    from budwood.model import Model

__all__ = [
    "BackboneError",
    "BoxEvaluation",
    "BudwoodError",
    "Calibration",
    "Candidate",
    "ClassBoxes",
    "ClassResult",
    "Columns",
    "Cut",
    "DataError",
    "Decision",
    "Embedding",
    "Evaluation",
    "ExpertInfo",
    "Findings",
    "FramePrediction",
    "Info",
    "Mistake",
    "Model",
    "ModelError",
    "Prediction",
    "Promise",
    "RevisionInfo",
    "Screening",
    "Subject",
    "Suggestion",
    "Suspect",
    "Unreadable",
    "Update",
    "Visit",
    "Withdrawal",
    "Worse",
    "Written",
]

# Each of these libraries would report its use, and reads its switch when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

# Imported on first use, so that `--help` and `info` never wait for torch.
_HOMES = {"Columns": "budwood.data", "Model": "budwood.model"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'budwood' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
