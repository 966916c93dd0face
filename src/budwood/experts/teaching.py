"""One expert takes one lesson: by addition, and by training its adapter where that pays."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import torch
from torch import nn

from budwood.adapters import ADAPTERS, Adapter
from budwood.adapters.training import train
from budwood.backbones.linear import Linear
from budwood.config import AdapterName
from budwood.errors import BudwoodError
from budwood.experts import holdout, ledger, rehearsal
from budwood.experts.evidence import Evidence, Exam
from budwood.experts.expert import Expert, sketch_file
from budwood.experts.lesson import Lesson
from budwood.experts.network import PLAIN, Network
from budwood.experts.practice import BATCH, Practice
from budwood.progress import track
from budwood.store import TensorFile

TUNABLE: AdapterName = "sign-rkr"
FEWEST_TO_TRAIN = 120
# The held-out error that leaves room for a gain: more for a first adapter, which is a gamble.
ROOM_FOR_FIRST, ROOM_FOR_MORE = 0.1, 0.04
SIGNIFICANT = 1.64
# How often sketches must be recognised: at the least, and as a share of how often images are.
LEAST_LIKENESS, RELATIVE_LIKENESS = 0.3, 0.8
EPOCHS, FEWEST_STEPS, MOST_STEPS = 6, 40, 320
PROBE_BATCHES = 16
HIGHEST_RANK = 1024


@dataclass(frozen=True)
class Recipe:
    """The user's choices. Without an adapter's name, one is trained only if it gains."""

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


class Teaching:
    """`expert` is None for a new one, which starts from the plain `network`."""

    def __init__(
        self, name: str, expert: Expert | None, network: Network, lesson: Lesson, recipe: Recipe
    ) -> None:
        self.name, self.expert, self.network = name, expert, network
        self.lesson, self.recipe = lesson, recipe
        self.backbone = network.backbone
        self.before = expert.evidence() if expert else None
        self.counts = Counter(self.before.counts if self.before else {}) + lesson.counts
        self.generator = torch.Generator().manual_seed(recipe.seed)
        wanted = expert.record.tunable if expert else recipe.adapter in (None, TUNABLE)
        self.tunable = wanted and bool(self.backbone.layers("later"))
        self.remarks: list[str] = []

    def run(self) -> tuple[Expert, Exam]:
        named = self.recipe.adapter
        if self.expert is None and named is not None and named != PLAIN:
            network, evidence = self._trained(self._fresh_adapter(named))
        else:
            network, evidence = self.network, self._added(self.network, self.before)
            if self._has_room_to_gain(evidence):
                network, evidence = self._tried(evidence)
            elif self.expert is None and self.tunable:
                self.remarks.append("Too few images or mistakes to try an adapter.")
        if self.expert and named not in (None, network.adapter_name):
            self.remarks.append(f"It keeps its {network.adapter_name} adapter; --refit changes it.")

        pages = self.expert.record.ledger if self.expert else []
        expert = Expert.solve(
            self.name,
            network,
            evidence,
            tunable=self.tunable,
            pages=ledger.extended(pages, self.lesson.labels, evidence.classes),
            sketches=self._sketches(evidence.classes),
        )
        return expert, evidence.exam

    def _added(self, network: Network, before: Evidence | None) -> Evidence:
        evidence = self.lesson.evidence(network)
        return before + evidence if before else evidence

    def _has_room_to_gain(self, evidence: Evidence) -> bool:
        if not self.tunable or self.recipe.adapter not in (None, TUNABLE):
            return False
        if not self._can_rehearse():
            return False
        lesson, known = self.lesson, self.before.counts if self.before else {}
        if len(lesson) < FEWEST_TO_TRAIN or len(lesson.counts) < 2:
            return False
        # Trying again only when the expert grows by half bounds what trials can cost in all.
        is_large = 2 * len(lesson) >= sum(known.values())
        if self.network.file is None:
            accuracy = lesson.evidence(self.network).exam.accuracy
            return is_large and accuracy is not None and 1 - accuracy > ROOM_FOR_FIRST
        marks = [right for digest, right in evidence.exam.marks.items() if digest in lesson.labels]
        is_news = is_large or not lesson.counts.keys() <= known.keys()
        if not is_news or marks.count(False) <= ROOM_FOR_MORE * len(marks):
            return False
        return not self._absent() or self._has_likenesses(evidence, fmean(marks))

    def _absent(self) -> set[str]:
        """The old classes that this lesson has too few images of to keep in the training."""
        known, given = self.before.counts if self.before else {}, self.lesson.counts
        return {name for name in known if given[name] < min(known[name], rehearsal.FEWEST_IMAGES)}

    def _can_rehearse(self) -> bool:
        if self.expert is None or not (absent := self._absent()):
            return True
        return len(absent & self.expert.sketched()) >= 0.75 * len(absent)

    def _has_likenesses(self, evidence: Evidence, accuracy: float) -> bool:
        """Without them each training loses old classes, and their carried exam hides the loss."""
        needed = max(LEAST_LIKENESS, RELATIVE_LIKENESS * accuracy)
        if rehearsal.likeness(self.lesson, self.network, evidence) >= needed:
            return True
        self.remarks.append(
            "Its adapter stays: the images are too few or vary too much to rehearse old classes."
        )
        return False

    def _tried(self, current: Evidence) -> tuple[Network, Evidence]:
        """The better, on held-out images, of the adapter as it is and after training."""
        is_first = self.network.file is None
        adapter = self._fresh_adapter(TUNABLE) if is_first else self.network.unpack()
        network, evidence = self._trained(adapter, current)
        # Carried evidence understates the old classes, so further training has only not to lose.
        lead = evidence.exam.lead_over(current.exam)
        gains = lead > (SIGNIFICANT if is_first else -SIGNIFICANT)
        kept = "and was kept" if lead > 0 else "which is within noise, and was kept"
        self.remarks.append(
            f"{'An adapter' if is_first else 'Training its adapter further'} took held-out "
            f"accuracy from {current.exam.accuracy:.1%} to {evidence.exam.accuracy:.1%}, "
            + (f"{kept}." if gains else "which is not enough, so it was dropped.")
        )
        return (network, evidence) if gains else (self.network, current)

    def _fresh_adapter(self, name: AdapterName) -> Adapter:
        if not self.backbone.layers("later"):
            raise BudwoodError(f"The {self.backbone.name} backbone has no layers for {name}.")
        base = self.network.base.load() if self.network.base else None
        if name == "mask-rkr" and base is None and len(self.counts) < 2:
            raise BudwoodError(
                "The first mask-rkr task trains the base for all later ones, "
                "and that takes at least two classes."
            )
        return ADAPTERS[name](
            self.backbone, rank=self.recipe.rank, generator=self.generator, base=base
        )

    def _trained(
        self, adapter: Adapter, current: Evidence | None = None
    ) -> tuple[Network, Evidence]:
        classes = list(self.counts)
        candidates = {**(self.before.held.labelled if self.before else {}), **self.lesson.labels}
        held_out = holdout.measured(candidates, self.counts)
        lesson = self.lesson.only(d for d in self.lesson.labels if d not in held_out)
        sketches = self.expert.sketches() if self.expert else {}
        old = {classes.index(name): sketch for name, sketch in sketches.items()}
        stand_ins = rehearsal.StandIns(old, self.generator) if old else None
        practice = Practice(lesson, classes, self.backbone, adapter, stand_ins, self.generator)

        steps = self._steps(len(lesson), practice.fresh)
        stage = f"Training a {adapter.name} adapter"
        batches = track(islice(practice.batches(), steps), stage, steps, lesson.progress)
        train(adapter, self.backbone, self._starting_head(classes, current), batches, steps)

        network = Network.of(self.backbone, adapter, self.network.base)
        carried = self.before and rehearsal.carry(
            self.before, practice.probes(PROBE_BATCHES), self.network, network
        )
        del practice, batches
        return network, self._added(network, carried)

    def _steps(self, images: int, per_batch: int) -> int:
        if self.recipe.epochs:
            return self.recipe.epochs * math.ceil(images / per_batch)
        return min(MOST_STEPS, max(FEWEST_STEPS, EPOCHS * images // BATCH))

    def _starting_head(self, classes: list[str], current: Evidence | None) -> nn.Linear:
        """Zero for a new expert. An old one starts from its solution, which spares the adapter."""
        weight, bias = torch.zeros(len(classes), self.backbone.width), torch.zeros(len(classes))
        if self.before and current:
            solved = current.exam.studied.head(classes)
            weight = solved.sharpness * solved.unit * solved.weights.T.contiguous()
            bias = solved.sharpness * solved.bias
        return Linear(weight, bias)

    def _sketches(self, classes: tuple[str, ...]) -> TensorFile | None:
        if not self.tunable or len(classes) > rehearsal.MOST_CLASSES:
            return None
        sketched = self.expert.sketched() if self.expert else set()
        fresh = rehearsal.sketch(self.lesson.of_classes(set(classes) - sketched), self.backbone)
        if self.expert is None:
            return sketch_file(fresh, classes)
        if not fresh:
            return self.expert.record.learning.get("sketches")
        return sketch_file(self.expert.sketches() | fresh, classes)
