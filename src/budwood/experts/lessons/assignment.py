"""Which expert learns each image: the one that is named, holds its class, is nearest, or is new."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

from budwood import config
from budwood.backbones.companion import companion_of
from budwood.errors import BackboneError, DataError, ModelError
from budwood.experts import views
from budwood.experts.answers import Outcome
from budwood.experts.ensemble import Ensemble
from budwood.experts.expert import Expert
from budwood.experts.heads.validation import Validation
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Extract, Extractor, extract
from budwood.experts.lessons.update import ExpertUpdate
from budwood.experts.memory.pictures import keeping
from budwood.experts.network import Network
from budwood.experts.policy import TrainingOptions
from budwood.experts.routing import growth
from budwood.results import Decision
from budwood.wording import listed


def forget(ensemble: Ensemble, label: str | None, holder: str) -> None:
    expert = ensemble.experts[holder]
    if staying := [name for name in expert.classes if label not in (None, name)]:
        ensemble.experts[holder] = revising.narrowed(expert, staying)
    else:
        del ensemble.experts[holder]


class EnsembleUpdate:
    """One call of `learn` or `refit`, which puts new experts into the ensemble."""

    def __init__(self, ensemble: Ensemble, extract: Extract = extract) -> None:
        self.ensemble, self.experts = ensemble, ensemble.experts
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
        if 0 < len(unseen) < len(dataset):  # A trial may use the pictures of the known ones.
            self.keep_pictures(dataset)
        if unseen and task is not None:
            self._update(task, unseen, options, "The task was named.")
        elif unseen:
            self._place_new_classes(self._extend_known_classes(unseen, options), options, in_order)
        self.keep_pictures(dataset)
        return self.outcome

    def refit(self, dataset: Dataset, task: str | None, options: TrainingOptions) -> Outcome:
        """Make an expert again from these images alone."""
        holders = [e.name for e in self._learners() if dataset.counts.keys() & e.classes.keys()]
        names = [task] if task is not None else holders or [e.name for e in self._learners()]
        if len(names) > 1:
            raise ModelError(f"Say with --task which expert to refit: {listed(names)}.")
        if not names or names[0] not in self.experts:
            return self.learn(dataset, task, options)
        expert = self.experts[names[0]]
        if missing := [name for name in expert.classes if name not in dataset.counts]:
            raise ModelError(
                f"Refitting '{expert.name}' would drop {listed(missing)}, of which the data has "
                "no images. Add some, or forget those classes first."
            )
        if options.adapter is None and not expert.tunable:
            options = replace(options, adapter=expert.adapter)  # type: ignore[arg-type]
        self.outcome.images = len(dataset)
        self._update(expert.name, dataset, options, "A refit was asked for.", afresh=True)
        self.keep_pictures(dataset)
        return self.outcome

    def keep_pictures(self, offered: Dataset) -> None:
        for name, expert in self.experts.items():
            self.experts[name] = keeping(expert, self.ensemble.keep, offered)

    def _plain(self) -> Network:
        return Network(self.ensemble.backbone, self._views[0], base=self.ensemble.base)

    @cached_property
    def _views(self) -> tuple[tuple[str, ...], str]:
        """Those of a new expert, and why it goes without the companion, if it does."""
        backbone = self.ensemble.backbone
        if self.ensemble.new_views:
            return self.ensemble.new_views, ""
        if backbone.name == config.PATCHES:
            return (views.FINAL,), ""
        if backbone.name != config.DEFAULT_BACKBONE:
            return views.WITHOUT_COMPANION, "Only the default backbone has a small CNN beside it."
        try:
            companion_of(backbone)
        except BackboneError as error:
            return views.WITHOUT_COMPANION, (
                f"It goes without the small CNN, and is less accurate, until a --refit. {error}"
            )
        return views.WITH_COMPANION, ""

    def _learners(self) -> list[Expert]:
        """Those that may be given images that name no task."""
        return [expert for expert in self.experts.values() if expert.can_learn]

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
                moves[self._corrected_by(knowing, label)].append(digest)
        held = {label for e in self._learners() if e.name in consulted for label in e.classes}
        emigrants: list[bytes] = []
        for name, digests in moves.items():
            elsewhere = held.difference(self.experts[name].classes)
            self._relabel(name, dataset.only(digests), elsewhere)
            emigrants += [digest for digest in digests if dataset.labels[digest] in elsewhere]
        if emigrants:
            strays = self._extend_known_classes(dataset.only(emigrants), TrainingOptions())
            self._place_new_classes(strays, TrainingOptions(), False)
        return dataset.only(digest for digest in dataset.labels if digest not in seen)

    def _corrected_by(self, knowing: list[str], label: str) -> str:
        """Tasks may label one image in their own ways, such as by shape and by colour."""
        names = [name for name in knowing if label in self.experts[name].classes] or knowing
        if len(names) > 1:
            raise DataError(
                f"An image labelled '{label}' was learned under other labels by {listed(names)}. "
                "Say with --task which one to correct, or name a new task."
            )
        return names[0]

    def _relabel(self, name: str, moves: Dataset, elsewhere: set[str]) -> None:
        if (corrected := revising.relabelled(self.experts[name], moves, elsewhere)) is None:
            del self.experts[name]
            return
        self.experts[name], validation = corrected
        reason = "Images that it had learned came back under other labels, and were moved."
        self._record(name, moves, False, reason, validation)

    def _extend_known_classes(self, dataset: Dataset, options: TrainingOptions) -> Dataset:
        """Teach each known class to the expert that holds it, and return the new classes."""
        by_holders = defaultdict(set)
        for label in dataset.counts:
            holders = tuple(e.name for e in self._learners() if label in e.classes)
            by_holders[holders].add(label)
        for holders, labels in by_holders.items():
            if holders:
                part = dataset.of_classes(labels)
                host = growth.nearest(part, [self.experts[name] for name in holders])
                self._update(host.name, part, options, "It holds these classes.")
        return dataset.of_classes(by_holders[()])

    def _place_new_classes(
        self, dataset: Dataset, options: TrainingOptions, in_order: bool
    ) -> None:
        if not dataset:
            return
        extractor = self.extractor
        for part in growth.domains(dataset, self._plain, extractor) if in_order else [dataset]:
            host, reason = growth.place(part, self._learners(), extractor, in_order)
            unused = (name for n in count(1) if (name := f"expert-{n}") not in self.experts)
            self._update(host.name if host else next(unused), part, options, reason)

    def _update(
        self, name: str, dataset: Dataset, options: TrainingOptions, why: str, afresh: bool = False
    ) -> None:
        grew = name not in self.experts
        expert = None if afresh else self.experts.get(name)
        network = expert.network if expert else self._plain()
        update = ExpertUpdate(expert, network, dataset, options, self.extractor)
        self.experts[name], validation = update.run(name)
        self.ensemble.base = self.ensemble.base or self.experts[name].base
        remarks = [why, *update.remarks, "" if expert else self._views[1]]
        self._record(name, dataset, grew, " ".join(filter(None, remarks)), validation)
        self.outcome.notes[name] = _refit_advice(name, self.ensemble.keep) * update.lacks_pictures

    def _record(
        self, name: str, dataset: Dataset, grew: bool, reason: str, validation: Validation
    ) -> None:
        adapter, classes = self.experts[name].adapter, list(dataset.counts)
        held_out = validation.accuracy, len(validation.digests), validation.interval
        decision = Decision(name, grew, len(dataset), classes, adapter, reason, *held_out)
        self.outcome.decisions.append(decision)
        self.outcome.per_class[name] = validation.per_class


def _refit_advice(name: str, keep: int) -> str:
    return (
        f"A refit would probably help '{name}', which lacks the pictures to try an adapter on. "
        f"Learn them all again with --refit. With {'a larger' if keep else 'the option'} --keep "
        "too, later lessons will need none."
    )
