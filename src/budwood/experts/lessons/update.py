"""One expert takes one dataset: by addition, and by training an adapter where that pays."""

from collections import Counter

from budwood.config import DEFAULT_UNKNOWN_RATE
from budwood.experts import policy
from budwood.experts.expert import Expert
from budwood.experts.heads.solution import Solution, solve
from budwood.experts.heads.validation import Validation, is_gain
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import Extractor
from budwood.experts.memory.pictures import kept_pictures
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import PLAIN, Network
from budwood.experts.policy import TUNABLE, TrainingOptions
from budwood.experts.training.trainer import Trainer


def lookalikes(expert: Expert, rows: Rows) -> dict[bytes, tuple[str, str]]:
    """New images of its classes that look like another of them: the label, and that other.

    It is sure of the image, or else gives far more of the label's images to that other class than
    its held-out mistakes would explain.
    """
    verdict = expert.answer({view: each.values() for view, each in rows.features.items()})
    (scores, places), classes = verdict.probabilities.max(dim=1), list(expert.classes)
    is_sure = (scores > policy.LOOKS_LIKE) & (verdict.unknown_level <= 1 - DEFAULT_UNKNOWN_RATE)
    pairs = list(zip(rows.labels, (classes[place] for place in places.tolist()), strict=True))
    given, taken = Counter(rows.labels), Counter(pairs)
    accuracies = dict(zip(classes, expert.accuracies, strict=False))

    def is_excessive(label: str, other: str) -> bool:
        from scipy.special import bdtrc  # late, as it is slow to import and seldom needed

        mistakes = 1 - (accuracies.get(label) or 0)
        return (
            bdtrc(taken[label, other] - 1, given[label], max(mistakes, policy.WORSE))
            < policy.BY_CHANCE
        )

    return {
        digest: (label, other)
        for digest, (label, other), sure in zip(rows.digests, pairs, is_sure.tolist(), strict=True)
        if label in expert.classes and label != other and (sure or is_excessive(label, other))
    }


class ExpertUpdate:
    """`expert` is None for a new one, which starts from the plain `network`."""

    def __init__(
        self,
        expert: Expert | None,
        network: Network,
        dataset: Dataset,
        options: TrainingOptions,
        extractor: Extractor,
    ) -> None:
        self.expert, self.network = expert, network
        self.dataset, self.options, self.extractor = dataset, options, extractor
        wanted = expert.tunable if expert else options.adapter in (None, TUNABLE)
        self.tunable = wanted and bool(network.backbone.layers("later"))
        self.tried = expert.tried if expert else 0
        self.remarks: list[str] = []
        self.lacks_pictures = False  # for an adapter that would be worth trying

    def run(self, name: str) -> tuple[Expert, Validation]:
        named = self.options.adapter
        if self.expert is None and named is not None and named != PLAIN:
            trainer = Trainer(named, self.network, self.dataset, self.options)
            self.network, solution = self._trained(trainer, self._added())
        elif self._has_room_to_gain(solution := self._added()):
            self.network, solution = self._tried(solution)
        elif self.expert is None and self.tunable:
            self.remarks.append("Too few images or mistakes to try an adapter.")
        if self.expert and named not in (None, self.network.adapter):
            self.remarks.append(f"It keeps its {self.network.adapter} adapter; --refit changes it.")

        expert = revising.fit(
            name,
            self.network,
            solution,
            tunable=self.tunable,
            tried=self.tried,
            index=revising.extended(self.expert.index if self.expert else {}, self.dataset.labels),
            pictures=self.expert.pictures if self.expert else {},
        )
        return expert, solution.validation

    def _added(self) -> Solution:
        # An image whose label was guessed now comes with its true one.
        before = self.expert.statistics().less_rows(self.dataset.labels) if self.expert else None
        statistics = self.extractor.statistics(self.dataset, self.network)
        return self._solved(before + statistics if before and before.counts else statistics)

    def _solved(self, statistics: Statistics) -> Solution:
        return solve(statistics, self.network.views, self.network.backbone.meaning)

    def _has_room_to_gain(self, current: Solution) -> bool:
        images, accuracy = sum(current.statistics.counts.values()), current.validation.accuracy
        return (
            self.tunable
            and self.options.adapter in (None, TUNABLE)
            and images >= max(policy.FEWEST_TO_TRAIN, policy.REGROWN * self.tried)
            and accuracy is not None
            and accuracy < 1 - policy.ROOM_TO_GAIN
        )

    def _tried(self, current: Solution) -> tuple[Network, Solution]:
        """The better, on held-out images, of the network as it is and under a new adapter."""
        pictures = self.dataset | kept_pictures(self.expert) if self.expert else self.dataset
        lacking = current.statistics.counts.keys() - pictures.counts.keys()
        if lacking or len(pictures) < policy.FEWEST_TO_TRAIN:
            self.lacks_pictures = True
            return self.network, current
        trainer = Trainer(TUNABLE, self.network, pictures, self.options)
        network, trained = self._trained(trainer, current)
        new = trained.validation.on(current.validation.digests)
        old, gains = current.validation.on(new.digests), is_gain(new.gains_over(current.validation))
        self.remarks.append(
            f"{'A new' if self.network.weights else 'An'} adapter took accuracy on "
            f"{len(new.digests):,} held-out images from {old.accuracy or 0:.1%} to "
            f"{new.accuracy or 0:.1%}. Its scores were "
            + ("clearly better, so it was kept." if gains else "no clear gain, so it was dropped.")
        )
        return (network, trained) if gains else (self.network, current)

    def _trained(self, trainer: Trainer, current: Solution) -> tuple[Network, Solution]:
        self.tried = sum(current.statistics.counts.values())
        network, statistics = trainer.train(current, self.extractor)
        return network, self._solved(statistics)
