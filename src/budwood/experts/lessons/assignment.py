"""Which expert learns each image: the one that is named, holds its class, is nearest, or is new."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.errors import LossError, ModelError, RefusedImagesError
from budwood.experts import policy
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.inspection.normality import inspected
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Extract, Extractor, extract
from budwood.experts.lessons.outcome import Outcome
from budwood.experts.lessons.update import ExpertUpdate, lookalikes
from budwood.experts.memory.pictures import keeping
from budwood.experts.network import Network
from budwood.experts.policy import TrainingOptions
from budwood.experts.routing import growth
from budwood.experts.views import usual_views
from budwood.wording import counted, listed


class EnsembleUpdate:
    """One call of `learn` or `refit`, which puts new experts into the ensemble.

    `normal` names the class of good parts, and `force` allows a lesson that loses much.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        extract: Extract = extract,
        *,
        normal: str | None = None,
        force: bool = False,
    ) -> None:
        self.ensemble, self.experts = ensemble, ensemble.experts
        self.normal, self.force = normal, force
        self.extractor, self.outcome = Extractor(extract), Outcome()

    def learn(
        self,
        dataset: Dataset,
        task: str | None,
        options: TrainingOptions,
        *,
        in_order: bool = False,
    ) -> Outcome:
        """With `in_order`, the images are a chunk of a stream, which may span several domains."""
        consulted = [name for name in self.experts if task in (None, name)]
        unseen = self._correct_known_images(dataset, consulted)
        self.outcome.images = len(unseen)
        known = dataset.only(digest for digest in dataset.labels if digest not in unseen.labels)
        if known or self.normal:
            self._look_again(known, consulted, unseen)
        if unseen and task is not None:
            self._update(task, unseen, options, "The task was named.")
        elif unseen:
            self._place_new_classes(self._extend_known_classes(unseen, options), options, in_order)
        return self.outcome

    def refit(self, dataset: Dataset, task: str | None, options: TrainingOptions) -> Outcome:
        """Make an expert again from these images alone."""
        holders = [e.name for e in self._learners() if dataset.counts.keys() & e.classes.keys()]
        names = [task] if task is not None else holders or [e.name for e in self._learners()]
        if len(names) > 1:
            raise ModelError(f"Say with --task which expert to refit: {listed(names)}.")
        if not names or names[0] not in self.experts:
            return self.learn(dataset, task, options)
        expert, counts = self.experts[names[0]], dataset.counts
        if missing := [name for name in expert.classes if name not in counts]:
            raise ModelError(
                f"Refitting '{expert.name}' would drop {listed(missing)}, of which the data has "
                "no images. Add some, or forget those classes first."
            )
        if task is None and not growth.may_join(dataset, expert, self.extractor):
            raise ModelError(
                f"These images are unlike those of '{expert.name}'. To refit it on them all the "
                "same, name it with --task."
            )
        dropped = expert.labelled_counts() - counts
        self._guard(expert, dropped, f"Refitting it on {counted(len(dataset), 'image')}", dataset)
        if options.adapter is None and not expert.tunable:
            options = replace(options, adapter=expert.adapter)  # type: ignore[arg-type]
        self.outcome.images = len(dataset)
        self._update(expert.name, dataset, options, "A refit was asked for.", afresh=True)
        return self.outcome

    def _plain(self) -> Network:
        backbone = self.ensemble.backbone
        views = self.ensemble.new_views or usual_views(backbone)
        return Network(backbone, views, base=self.ensemble.base)

    def _learners(self) -> list[Expert]:
        """Those that may be given images that name no task."""
        return [expert for expert in self.experts.values() if expert.can_learn]

    def _guard(self, expert: Expert, dropped: Counter[str], how: str, cause: Dataset) -> None:
        """Refuses to drop most of an expert's images, or most of its typical class's."""
        counts = expert.labelled_counts()
        lost, known = dropped.total(), counts.total()
        by_class = fmean(dropped[name] / count for name, count in counts.items())
        if max(lost / known, by_class) > policy.MOST_DROPPED and not self.force:
            raise LossError(
                f"This lesson would drop most of what '{expert.name}' knows. {how} takes away "
                f"{lost:,} of its {counted(known, 'image')}. To go on, give `learn` --force.",
                cause.labels.keys(),
            )

    def _correct_known_images(self, dataset: Dataset, consulted: Sequence[str]) -> Dataset:
        """Move the images that were learned under another label, and return the unseen ones."""
        indexes = {name: self.experts[name].seen_images() for name in consulted}
        seen, agreed = set(), set()
        for learned in indexes.values():
            common = learned.keys() & dataset.labels.keys()
            seen |= common
            agreed |= {digest for digest in common if learned[digest] == dataset.labels[digest]}
        self.outcome.already_learned = len(agreed)
        self.outcome.relabelled = len(seen - agreed)
        moves = defaultdict(list)
        for digest, label in dataset.labels.items():
            if digest in seen and digest not in agreed:
                knowing = [name for name, learned in indexes.items() if digest in learned]
                moves[self._corrected_by(knowing, digest, label)].append(digest)
        emigrants: list[bytes] = []
        for name, digests in moves.items():
            others = [e for e in self._learners() if e.name in consulted and e.name != name]
            leaving = self._leaving(self.experts[name], dataset.only(digests), others)
            self._relabel(name, dataset.only(digests), set(leaving.counts))
            emigrants += leaving.labels
        if emigrants:
            strays = self._extend_known_classes(dataset.only(emigrants), TrainingOptions())
            self._place_new_classes(strays, TrainingOptions(), False)
        return dataset.only(digest for digest in dataset.labels if digest not in seen)

    def _corrected_by(self, knowing: list[str], digest: bytes, label: str) -> str:
        """Tasks may label one image in their own ways, such as by shape and by colour."""
        names = [name for name in knowing if label in self.experts[name].classes] or knowing
        if len(names) > 1:
            raise RefusedImagesError(
                f"An image labelled '{label}' was learned under other labels by {listed(names)}. "
                "Say with --task which one to correct, or name a new task.",
                {digest},
            )
        return names[0]

    def _leaving(self, expert: Expert, moves: Dataset, others: Sequence[Expert]) -> Dataset:
        """Of an expert's relabelled images, those that another expert's classes now claim."""
        remaining = set((expert.seen_images() | dict(moves.labels)).values())
        if 2 * len(remaining) < len(expert.classes) > 3 and not self.force:
            raise LossError(
                f"These labels would leave '{expert.name}' {len(remaining):,} of its "
                f"{counted(len(expert.classes), 'class')}. To go on, give `learn` --force.",
                moves.labels.keys(),
            )
        foreign = {label for other in others for label in other.classes} - expert.classes.keys()
        claimed = moves.of_classes(foreign)
        before = replace(claimed, labels=expert.seen_images()).only(claimed.labels)
        how = f"Giving them the labels {listed(claimed.counts)}, of other tasks,"
        self._guard(expert, before.counts, how, claimed)
        return claimed.only(d for _, part in self._by_holder(claimed, others) for d in part.labels)

    def _relabel(self, name: str, moves: Dataset, elsewhere: set[str]) -> None:
        if (corrected := revising.relabelled(self.experts[name], moves, elsewhere)) is None:
            del self.experts[name]
            return
        self.experts[name], validation = corrected
        reason = "Images that it had learned came back under other labels, and were moved."
        self.outcome.record(self.experts[name], moves.counts, False, reason, validation)

    def _look_again(self, known: Dataset, consulted: Sequence[str], unseen: Dataset) -> None:
        """Images that were learned before may give pictures to keep, and good parts' patches."""
        is_coming = self.normal in unseen.counts and self.normal not in known.counts
        for name in self.experts.keys() & consulted:
            expert = keeping(self.experts[name], self.ensemble.keep, known)
            normal = None if is_coming else self._normal_for(expert, expert.classes)
            self.experts[name] = inspected(expert, expert, known, normal)

    def _normal_for(self, expert: Expert | None, classes: Container[str]) -> str | None:
        replaces = expert and self.normal in classes and expert.normal not in (None, self.normal)
        if expert and replaces and not self.force:
            raise LossError(
                f"The normal class of '{expert.name}' is '{expert.normal}', whose parts would "
                f"become defects. Give '{self.normal}' a task of its own with --task or, to "
                "replace it, give `learn` --force."
            )
        return self.normal

    def _by_holder(
        self, dataset: Dataset, experts: Sequence[Expert]
    ) -> Iterator[tuple[Expert, Dataset]]:
        """The classes that these experts know, each with the nearest one, if it may join that."""
        by_holders = defaultdict(set)
        for label in dataset.counts:
            by_holders[tuple(e for e in experts if label in e.classes)].add(label)
        for holders, labels in by_holders.items():
            part = dataset.of_classes(labels)
            for holder in growth.by_nearness(part, holders)[:1]:
                if joining := growth.may_join(part, holder, self.extractor):
                    yield holder, part.of_classes(joining)

    def _extend_known_classes(self, dataset: Dataset, options: TrainingOptions) -> Dataset:
        """Teach each known class to the expert that holds it, and return the other classes."""
        others = set(dataset.counts)
        for holder, part in self._by_holder(dataset, self._learners()):
            self._update(holder.name, part, options, "It holds these classes.")
            others -= part.counts.keys()
        return dataset.of_classes(others)

    def _place_new_classes(
        self, dataset: Dataset, options: TrainingOptions, in_order: bool
    ) -> None:
        if not dataset:
            return
        extractor = self.extractor
        for part in growth.domains(dataset, self._plain, extractor) if in_order else [dataset]:
            # An expert that holds one of these names has been passed over, and must not merge it.
            hosts = [e for e in self._learners() if not e.classes.keys() & part.counts.keys()]
            if self.normal in part.counts:  # An expert inspects one product.
                hosts = [expert for expert in hosts if expert.normal in (None, self.normal)]
            host, reason, strangers = growth.place(part, hosts, extractor, in_order)
            name = host.name if host else growth.new_name(self.experts)
            self._update(name, part.of_classes(part.counts.keys() - strangers), options, reason)
            self._place_new_classes(part.of_classes(strangers), options, False)

    def _update(
        self, name: str, dataset: Dataset, options: TrainingOptions, why: str, afresh: bool = False
    ) -> None:
        earlier = self.experts.get(name)
        normal = self._normal_for(earlier, [*dataset.counts, *(earlier.classes if earlier else ())])
        basis = None if afresh else earlier
        network = basis.network if basis else self._plain()
        update = ExpertUpdate(basis, network, dataset, options, self.extractor)
        if basis and basis.validated >= FEWEST_FOR_UNKNOWN:  # or its scores mean little
            rows = self.extractor.statistics(dataset, network).rows
            self.outcome.lookalikes |= lookalikes(basis, rows)
        expert, validation = update.run(name)
        expert = keeping(expert, self.ensemble.keep, dataset)
        marks = self.extractor.marks(dataset, network)
        self.experts[name] = revising.succeeding(expert, earlier, dataset, normal, marks)
        self.ensemble.base = self.ensemble.base or expert.base
        self.outcome.record(
            self.experts[name],
            dataset.counts,
            not earlier,
            " ".join([why, *update.remarks]),
            validation,
        )
        advice = [_refit_advice(name, self.ensemble.keep)] * update.lacks_pictures
        if (apart := expert.set_apart) and (not basis or apart != basis.set_apart):
            advice.append(_setting_advice(apart))
        self.outcome.notes[name] = " ".join(advice)


def _setting_advice(classes: list[str]) -> str:
    return (
        f"The pictures of {listed(classes)} are all in a setting (light, background or camera) "
        "that the other classes lack, so the model may take it for a sign of them. Pictures "
        "of the others in that setting, and of these in the others', would settle it."
    )


def _refit_advice(name: str, keep: int) -> str:
    return (
        f"A refit would probably help '{name}', which lacks the pictures to try an adapter on. "
        f"Learn them all again with --refit. With {'a larger' if keep else 'the option'} --keep "
        "too, later lessons will need none."
    )
