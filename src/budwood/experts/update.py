"""One expert takes one dataset: by addition, and by training its adapter where that pays."""

from statistics import fmean

from torch import Tensor

from budwood.experts import fitting, policy, replay
from budwood.experts.dataset import Dataset
from budwood.experts.expert import Expert, Lazy, in_memory
from budwood.experts.extraction import Extractor
from budwood.experts.network import PLAIN, Network
from budwood.experts.policy import TUNABLE, TrainingOptions
from budwood.experts.statistics import Statistics, Validation
from budwood.experts.trainer import Trainer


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
        self.before = expert.statistics() if expert else None
        self.known = self.before.counts if self.before else {}
        self.prototypes = expert.class_prototypes() if expert else {}
        self.trainer = Trainer(network, self.before, dataset, options)
        wanted = expert.tunable if expert else options.adapter in (None, TUNABLE)
        self.tunable = wanted and bool(network.backbone.layers("later"))
        self.remarks: list[str] = []

    def run(self, name: str) -> tuple[Expert, Validation]:
        named = self.options.adapter
        if self.expert is None and named is not None and named != PLAIN:
            network, _ = self.trainer.train(self.trainer.fresh_adapter(named), {})
            statistics = self._added(network, None)
        else:
            network, statistics = self.network, self._added(self.network, self.before)
            if self._has_room_to_gain(statistics):
                network, statistics = self._tried(statistics)
            elif self.expert is None and self.tunable:
                self.remarks.append("Too few images or mistakes to try an adapter.")
        if self.expert and named not in (None, network.adapter):
            self.remarks.append(f"It keeps its {network.adapter} adapter; --refit changes it.")

        expert = fitting.fit(
            name,
            network,
            statistics,
            tunable=self.tunable,
            index=fitting.extended(self.expert.index if self.expert else {}, self.dataset.labels),
            prototypes=self._prototypes(statistics.classes),
        )
        return expert, statistics.validation

    def _added(self, network: Network, before: Statistics | None) -> Statistics:
        statistics = self.extractor.statistics(self.dataset, network)
        return before + statistics if before else statistics

    def _has_room_to_gain(self, statistics: Statistics) -> bool:
        if not self.tunable or self.options.adapter not in (None, TUNABLE):
            return False
        dataset, absent = self.dataset, self._absent()
        if len(absent & self.prototypes.keys()) < policy.PROTOTYPE_COVERAGE * len(absent):
            return False
        if len(dataset) < policy.FEWEST_TO_TRAIN or len(dataset.counts) < 2:
            return False
        is_large = len(dataset) >= policy.LARGE_UPDATE * sum(self.known.values())
        if self.network.weights is None:
            accuracy = self._added(self.network, None).validation.accuracy
            return is_large and accuracy is not None and 1 - accuracy > policy.ROOM_FOR_FIRST
        correct = [ok for d, ok in statistics.validation.correct.items() if d in dataset.labels]
        is_news = is_large or not dataset.counts.keys() <= self.known.keys()
        if not is_news or correct.count(False) <= policy.ROOM_FOR_MORE * len(correct):
            return False
        return not absent or self._recognises_prototypes(statistics, fmean(correct))

    def _absent(self) -> set[str]:
        """The old classes that the dataset has too few images of to keep in the training."""
        given, enough = self.dataset.counts, policy.FEWEST_FOR_PROTOTYPE
        return {name for name, count in self.known.items() if given[name] < min(count, enough)}

    def _recognises_prototypes(self, statistics: Statistics, accuracy: float) -> bool:
        """If not, each training loses old classes, and drift compensation hides the loss."""
        needed = max(policy.LEAST_PROTOTYPE_ACCURACY, policy.RELATIVE_PROTOTYPE_ACCURACY * accuracy)
        if replay.prototype_accuracy(self.dataset, self.network, statistics) >= needed:
            return True
        self.remarks.append(
            "Its adapter stays: the images are too few or vary too much to rehearse old classes."
        )
        return False

    def _tried(self, current: Statistics) -> tuple[Network, Statistics]:
        """The better, on held-out images, of the adapter as it is and after training."""
        is_first = self.network.weights is None
        adapter = self.trainer.fresh_adapter(TUNABLE) if is_first else self.network.unpack()
        network, compensated = self.trainer.train(adapter, self.prototypes, current)
        statistics = self._added(network, compensated)
        old, new = current.validation, statistics.validation
        # Drift compensation understates the old classes, so further training has only not to lose.
        lead = new.lead_over(old)
        gains = lead > (policy.SIGNIFICANT if is_first else -policy.SIGNIFICANT)
        kept = "and was kept" if lead > 0 else "which is within noise, and was kept"
        self.remarks.append(
            f"{'An adapter' if is_first else 'Training its adapter further'} took held-out "
            f"accuracy from {old.accuracy:.1%} to {new.accuracy:.1%}, "
            + (f"{kept}." if gains else "which is not enough, so it was dropped.")
        )
        return (network, statistics) if gains else (self.network, current)

    def _prototypes(self, classes: tuple[str, ...]) -> Lazy[dict[str, Tensor]] | None:
        if not self.tunable or len(classes) > policy.MOST_PROTOTYPES:
            return None
        lacking = self.dataset.of_classes(classes - self.prototypes.keys())
        if fresh := replay.prototypes_of(lacking, self.network.backbone):
            return in_memory(self.prototypes | fresh)
        return self.expert.prototypes if self.expert else None
