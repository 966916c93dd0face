"""What `suggest`, `audit` and `calibrate` are worth, on blood, coffee, tiles and grocery.

Each image goes through the network once, in bfloat16 where the CPU has it. Every round then runs
the verbs' own code on those features, with no adapter.
"""

from functools import cache
from statistics import fmean

import numpy as np
import torch
from measure import run
from sets import load, pixels_of

from budwood import config
from budwood.backbones import fast_precision, load_backbone
from budwood.experts import views
from budwood.experts.acceptance import is_familiar
from budwood.experts.heads.solution import solve
from budwood.experts.insight import selection, similarity
from budwood.experts.insight.label_check import held_out_logits
from budwood.experts.lessons import revising
from budwood.experts.lessons.dataset import Dataset
from budwood.experts.lessons.extraction import rows_of
from budwood.experts.memory.statistics import Statistics
from budwood.experts.network import Network
from budwood.model.asking import risk

CPU = torch.device("cpu")
# Images of each class, for training and for testing.
SETS = {"blood": (60, 30), "coffee": (80, 40), "tiles": (100, 40), "grocery": (10, 5)}
SEEDS, ROUNDS, RESAMPLINGS = range(5), 4, 100


@cache
def network():
    backbone = load_backbone(config.DEFAULT_BACKBONE, config.DEFAULT_IMAGE_SIZE, CPU)
    return Network(backbone, views.WITH_COMPANION)


@cache
def rows(name, split):
    data = load(name, split).per_class(SETS[name][split == "test"])
    with fast_precision(CPU):
        pixels = pixels_of(data.images, config.DEFAULT_IMAGE_SIZE)
        return rows_of(Dataset.of(pixels, data.labels), network())


def expert_of(taught):
    solution = solve(Statistics.of(taught), network().views, network().backbone.meaning)
    return revising.fit("", network(), solution, tunable=False, tried=0, index={}, pictures={})


def answers(expert, asked):
    """Each image's best two scores, its unknown level, and whether its answer is right."""
    verdict = expert.answer({view: each.values() for view, each in asked.features.items()})
    best, classes = verdict.probabilities.topk(2), list(expert.classes)
    labels = [classes[place] for place in best.indices[:, 0]]
    return best.values, verdict.unknown_level, np.array(labels) == np.array(asked.labels)


def by_chance(expert, taught, pool, count, random):
    return random.permutation(len(pool))[:count].tolist()


def by_margin(expert, taught, pool, count, random):
    scores, _, _ = answers(expert, pool)
    return (scores[:, 0] - scores[:, 1]).argsort()[:count].tolist()


def by_suggest(expert, taught, pool, count, random):
    scores, levels, _ = answers(expert, pool)
    doubts = map(selection.doubt, (scores[:, 0] - scores[:, 1]).tolist(), levels.tolist())
    points = (similarity.points(each, views.CONTENT) for each in (pool, taught))
    return selection.herd(next(points), torch.tensor(list(doubts)), next(points), count)


def labelled_by(choose, train, test, seed):
    """From two images a class, the mean test accuracy after each round of 20, or one a class."""
    random = np.random.default_rng(seed)
    labels, accuracies = np.array(train.labels), []
    classes = np.unique(labels)
    first = (random.permutation(np.flatnonzero(labels == name))[:2] for name in classes)
    known = {train.digests[place] for places in first for place in places}
    expert = expert_of(train.split(known)[0])
    for _ in range(ROUNDS):
        taught, pool = train.split(known)
        picks = choose(expert, taught, pool, max(20, len(classes)), random)
        known |= {pool.digests[place] for place in picks}
        expert = expert_of(train.split(known)[0])
        accuracies.append(answers(expert, test)[2].mean())
    return fmean(accuracies)


def suggest(folder):
    rivals = {"random": by_chance, "margin": by_margin, "suggest": by_suggest}

    def accuracy(choose, name):
        train, test = rows(name, "train"), rows(name, "test")
        return fmean(labelled_by(choose, train, test, seed) for seed in SEEDS)

    return with_means({n: {r: accuracy(c, n) for r, c in rivals.items()} for n in SETS})


def with_wrong_labels(right, seed):
    """A tenth of the images get another label, drawn evenly. Returns which, too."""
    random, classes = np.random.default_rng(seed), sorted(set(right.labels))
    changed = random.permutation(len(right))[: len(right) // 10]
    others = ([name for name in classes if name != right.labels[place]] for place in changed)
    labels = {right.digests[p]: str(random.choice(o)) for p, o in zip(changed, others, strict=True)}
    return right.relabelled(labels), changed


def ranked_by_audit(noisy):
    statistics = Statistics.of(noisy)
    places, logits = held_out_logits(noisy, statistics, network().views, network().backbone.meaning)
    targets = noisy[places].targets(statistics.counts)[:, None]
    odds = logits.scatter(1, targets, -torch.inf).amax(dim=1) - logits.gather(1, targets)[:, 0]
    yield np.array(places)[odds.argsort(descending=True)]


def ranked_by_cleanlab(noisy):
    """Five folds of logistic regression, at three strengths, under each of two of its scores."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    features = similarity.points(noisy, network().views).numpy()
    targets = noisy.targets(sorted(set(noisy.labels))).numpy()
    # The same products in fewer columns, which is quicker and changes no probability.
    u, s, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    for strength in (1, 10, 100):
        classifier = LogisticRegression(C=strength, max_iter=300)
        scores = cross_val_predict(classifier, u * s, targets, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            yield get_label_quality_scores(targets, scores, method=method).argsort()


def audit(folder):
    def found(rank, name):
        """A rival with several settings gets its best on each set."""
        trials = (with_wrong_labels(rows(name, "train"), seed) for seed in SEEDS)
        shares = [[np.isin(r[: len(bad)], bad).mean() for r in rank(own)] for own, bad in trials]
        return np.mean(shares, axis=0).max()

    rivals = {"audit": ranked_by_audit, "cleanlab": ranked_by_cleanlab}
    return with_means({n: {r: found(rank, n) for r, rank in rivals.items()} for n in SETS})


def calibrate(folder, precision=0.9, confidence=0.95, drawn=300):
    """The test answers are the population, so each threshold's true precision is known."""
    results = {}
    for name in SETS:
        scores, levels, correct = answers(expert_of(rows(name, "train")), rows(name, "test"))
        scores, familiar = scores[:, 0].numpy(), is_familiar(levels).numpy()
        held, coverages = [], []
        for seed in range(RESAMPLINGS):
            sample = np.random.default_rng(seed).integers(len(scores), size=drawn)
            sample = sample[familiar[sample]]
            least = risk.acceptable(scores[sample], correct[sample], precision, confidence)
            accepted = familiar & (scores >= (np.inf if least is None else least))
            held.append(not accepted.any() or correct[accepted].mean() >= precision)
            coverages.append(accepted.mean())
        results[name] = {
            "accuracy": correct.mean(),
            "held": fmean(held),
            "accepted": fmean(coverages),
        }
    return with_means(results)


def with_means(results):
    means = {key: fmean(own[key] for own in results.values()) for key in results["blood"]}
    return {
        name: {key: round(100 * float(value), 1) for key, value in own.items()}
        for name, own in (results | {"mean": means}).items()
    }


if __name__ == "__main__":
    run([suggest, audit, calibrate], __doc__)
