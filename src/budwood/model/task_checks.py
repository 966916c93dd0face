"""What a stranger's task must pass before it joins a model. A fault is a ValueError."""

import torch

from budwood.backbones import Backbone
from budwood.config import PATCHES
from budwood.experts.expert import Expert
from budwood.experts.network import PLAIN
from budwood.model.task_file import TaskFile
from budwood.store import forms
from budwood.store.manifest import INFERENCE, LEARNING


def check_parts(task: TaskFile) -> None:
    """All that can be told without the backbone."""
    wanted = _expected_parts(task)
    if missing := sorted(wanted - task.parts.keys()):
        raise ValueError(f"it lacks {missing[0]}")
    if unexpected := sorted(task.parts.keys() - wanted):
        raise ValueError(f"it has an unexpected part, {unexpected[0]!r}")
    for role, form in forms.SHARED.items():
        if f"shared/{role}" in task.parts:
            _check_part(task, f"shared/{role}", form)


def check_shapes(task: TaskFile, backbone: Backbone) -> None:
    by_role = forms.of_expert(len(task.header.classes), forms.Sizes.of(backbone))
    for part in task.parts:
        group, role = part.split("/")
        if group != "shared":
            _check_part(task, part, by_role["ledger" if group == "ledger" else role])


@torch.no_grad()
def try_out(expert: Expert) -> None:
    """Finite weights can still overflow, and one NaN cost would draw every image to the task."""
    features, summaries = expert.network.describe(forms.probe(expert.network.backbone))
    results = [*expert.answer(features, summaries), expert.descriptor.costs(summaries)]
    if expert.can_learn:
        evidence = expert.evidence()
        if evidence.counts != expert.record.classes:
            raise ValueError("its sums do not count the images that its header does")
        whole = evidence.whole()
        results += [whole.head(expert.classes).bias, whole.descriptor().costs(summaries)]
    if not all(result.isfinite().all() for result in results):
        raise ValueError("its answers are not finite")


def _expected_parts(task: TaskFile) -> set[str]:
    header, present = task.header, task.parts.keys()
    parts = {f"inference/{role}" for role in INFERENCE}
    if header.adapter != PLAIN:
        parts.add("inference/adapter")
    if header.adapter == "mask-rkr":
        parts.add("shared/base")
    if header.backbone.name == PATCHES:
        parts.add(f"shared/{PATCHES}")
    if any(part.startswith(("learning/", "ledger/")) for part in present):
        pages = max(1, sum(part.startswith("ledger/") for part in present))
        parts |= {f"learning/{role}" for role in LEARNING} | (present & {"learning/sketches"})
        parts |= {f"ledger/{page}" for page in range(pages)}
    return parts


def _check_part(task: TaskFile, part: str, form: forms.Forms) -> None:
    try:
        forms.check(task.parts[part], form)
    except ValueError as error:
        raise ValueError(f"in {part}, {error}") from None
