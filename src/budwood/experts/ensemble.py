"""The experts of one model: who learns each image, and who answers for it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from budwood.answers import Answer, Outcome
from budwood.backbones import Backbone
from budwood.errors import DataError, ModelError
from budwood.experts import growth
from budwood.experts.evidence import Exam
from budwood.experts.expert import Expert
from budwood.experts.lesson import Lesson
from budwood.experts.network import Network
from budwood.experts.relabelling import relabelled
from budwood.experts.teaching import Recipe, Teaching
from budwood.results import Decision
from budwood.routing import route
from budwood.store import Contents
from budwood.wording import listed


class Experts:
    def __init__(
        self,
        backbone: Backbone,
        contents: Contents | None = None,
        loaded: Iterable[Expert] = (),
    ) -> None:
        """Experts that are `loaded` already, and unchanged in `contents`, are not read again."""
        contents = contents or Contents()
        self.backbone = backbone
        self.shared = dict(contents.shared)
        base = self.shared["base"].in_memory() if "base" in self.shared else None
        self.plain = Network(backbone, base=base)
        ready = {expert.record.model_dump_json(): expert for expert in loaded}
        self.experts = {
            record.name: ready.get(record.model_dump_json()) or Expert(record, backbone, base)
            for record in contents.experts
        }

    def contents(self) -> Contents:
        records = [expert.record for expert in self.experts.values()]
        return Contents(experts=records, shared=self.shared)

    @torch.no_grad()
    def answer(self, pixels: Tensor, task: str | None = None) -> list[Answer]:
        """One pass of the shared blocks; then each image goes through one expert's later ones."""
        experts = list(self.experts.values()) if task is None else [self.experts[task]]
        hidden = self.backbone.shared(pixels)
        summaries = self.backbone.summary(hidden).cpu()
        answers = {}
        with torch.autocast("cpu", enabled=False):  # whatever the network's precision
            choices = route([expert.descriptor for expert in experts], summaries)
        for choice in choices.unique().tolist():
            expert, rows = experts[choice], (choices == choice).nonzero()[:, 0]
            features = expert.network.features(hidden[rows], pixels[rows])
            with torch.autocast("cpu", enabled=False):
                scores, levels = expert.answer(features, summaries[rows])
            for row, probabilities, level in zip(rows.tolist(), scores, levels, strict=True):
                answers[row] = Answer(expert.name, expert.classes, probabilities, float(level))
        return [answers[row] for row in range(len(pixels))]

    def learn(
        self, lesson: Lesson, task: str | None, recipe: Recipe, *, in_order: bool = False
    ) -> Outcome:
        """With `in_order`, the images are a stretch of a stream, which may span several domains."""
        outcome = Outcome()
        consulted = [name for name in self.experts if task in (None, name)]
        lesson = self._correct_known_images(lesson, consulted, outcome)
        outcome.images = len(lesson)
        if lesson and task is not None:
            self._teach(task, lesson, recipe, "The task was named.", outcome)
        elif lesson:
            lesson = self._extend_known_classes(lesson, recipe, outcome)
            self._place_new_classes(lesson, recipe, in_order, outcome)
        return outcome

    def refit(self, lesson: Lesson, task: str | None, recipe: Recipe) -> Outcome:
        """Make an expert again from these images alone."""
        holders = [e.name for e in self._learners() if lesson.counts.keys() & e.classes]
        names = [task] if task is not None else holders or [e.name for e in self._learners()]
        if len(names) > 1:
            raise ModelError(f"Say with --task which expert to refit: {listed(names)}.")
        if not names or names[0] not in self.experts:
            return self.learn(lesson, task, recipe)
        expert = self.experts[names[0]]
        if missing := [name for name in expert.classes if name not in lesson.counts]:
            raise ModelError(
                f"Refitting '{expert.name}' would drop {listed(missing)}, of which the data has "
                "no images. Add some, or forget those classes first."
            )
        if recipe.adapter is None and not expert.record.tunable:
            recipe = replace(recipe, adapter=expert.record.adapter)  # type: ignore[arg-type]
        outcome = Outcome(images=len(lesson))
        self._teach(expert.name, lesson, recipe, "A refit was asked for.", outcome, afresh=True)
        return outcome

    def rename(self, old: str, new: str, holder: str) -> None:
        self.experts[holder] = self.experts[holder].renamed(old, new)

    def forget(self, label: str | None, holder: str) -> None:
        expert = self.experts[holder]
        staying = [name for name in expert.classes if label not in (None, name)]
        if staying and not expert.can_learn:
            self.experts[holder] = expert.narrowed(staying)
        elif staying:
            evidence = expert.evidence().only(staying)
            self.experts[holder] = expert.rebuilt(evidence, expert.learned(), expert.sketches())
        else:
            del self.experts[holder]

    def _learners(self) -> list[Expert]:
        """Those that may be given images that name no task."""
        return [expert for expert in self.experts.values() if expert.can_learn]

    def _correct_known_images(
        self, lesson: Lesson, consulted: Sequence[str], outcome: Outcome
    ) -> Lesson:
        """Move the images that were learned under another label, and return the unseen ones."""
        ledgers = {name: self.experts[name].learned() for name in consulted}
        seen, agreed = set(), set()
        for learned in ledgers.values():
            common = learned.keys() & lesson.labels.keys()
            seen |= common
            agreed |= {digest for digest in common if learned[digest] == lesson.labels[digest]}
        outcome.already_learned = len(agreed)
        outcome.relabelled = len(seen - agreed)
        moves = defaultdict(list)
        for digest, label in lesson.labels.items():
            if digest in seen and digest not in agreed:
                knowing = [name for name, learned in ledgers.items() if digest in learned]
                moves[self._corrected_by(knowing, label)].append(digest)
        held = {label for e in self._learners() if e.name in consulted for label in e.classes}
        emigrants: list[bytes] = []
        for name, digests in moves.items():
            elsewhere = held.difference(self.experts[name].classes)
            self._relabel(name, lesson.only(digests), elsewhere, outcome)
            emigrants += [digest for digest in digests if lesson.labels[digest] in elsewhere]
        if emigrants:
            strays = self._extend_known_classes(lesson.only(emigrants), Recipe(), outcome)
            self._place_new_classes(strays, Recipe(), False, outcome)
        return lesson.only(digest for digest in lesson.labels if digest not in seen)

    def _corrected_by(self, knowing: list[str], label: str) -> str:
        """Tasks may label one image in their own ways, such as by shape and by colour."""
        names = [name for name in knowing if label in self.experts[name].record.classes] or knowing
        if len(names) > 1:
            raise DataError(
                f"An image labelled '{label}' was learned under other labels by {listed(names)}. "
                "Say with --task which one to correct, or name a new task."
            )
        return names[0]

    def _relabel(self, name: str, moves: Lesson, elsewhere: set[str], outcome: Outcome) -> None:
        if (corrected := relabelled(self.experts[name], moves, elsewhere)) is None:
            del self.experts[name]
            return
        self.experts[name], exam = corrected
        reason = "Images that it had learned came back under other labels, and were moved."
        self._record(name, moves, False, reason, exam, outcome)

    def _extend_known_classes(self, lesson: Lesson, recipe: Recipe, outcome: Outcome) -> Lesson:
        """Teach each known class to the expert that holds it, and return the new classes."""
        by_holders = defaultdict(set)
        for label in lesson.counts:
            by_holders[tuple(e.name for e in self._learners() if label in e.record.classes)].add(
                label
            )
        for holders, labels in by_holders.items():
            if holders:
                part = lesson.of_classes(labels)
                host = growth.nearest(part, [self.experts[name] for name in holders])
                self._teach(host.name, part, recipe, "It holds these classes.", outcome)
        return lesson.of_classes(by_holders[()])

    def _place_new_classes(
        self, lesson: Lesson, recipe: Recipe, in_order: bool, outcome: Outcome
    ) -> None:
        if not lesson:
            return
        for part in growth.domains(lesson, self.plain) if in_order else [lesson]:
            host, reason = growth.place(part, self._learners(), self.plain, in_order)
            unused = (name for n in count(1) if (name := f"expert-{n}") not in self.experts)
            self._teach(host.name if host else next(unused), part, recipe, reason, outcome)

    def _teach(
        self,
        name: str,
        lesson: Lesson,
        recipe: Recipe,
        reason: str,
        outcome: Outcome,
        afresh: bool = False,
    ) -> None:
        grew = name not in self.experts
        pupil = None if afresh else self.experts.get(name)
        teaching = Teaching(name, pupil, pupil.network if pupil else self.plain, lesson, recipe)
        self.experts[name], exam = teaching.run()
        if (base := self.experts[name].network.base) and "base" not in self.shared:
            self.shared["base"] = base
            self.plain = Network(self.backbone, base=base.in_memory())
        self._record(name, lesson, grew, " ".join([reason, *teaching.remarks]), exam, outcome)

    def _record(
        self, name: str, lesson: Lesson, grew: bool, reason: str, exam: Exam, outcome: Outcome
    ) -> None:
        adapter = self.experts[name].record.adapter
        classes = list(lesson.counts)
        decision = Decision(name, grew, len(lesson), classes, adapter, reason, exam.accuracy)
        outcome.decisions.append(decision)
        outcome.per_class[name] = exam.per_class() if exam.accuracy is not None else {}
