"""`evaluate` and `calibrate` on boxes: what the model finds, against what is there."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from budwood.data import Box, Frame, Sample, Source
from budwood.model.finding.learning import Pictures
from budwood.model.finding.spotting import Spotter
from budwood.model.finding.stored import taught_pictures
from budwood.report.subjects import Example
from budwood.subjects.geometry import FAINTEST, LIKELY
from budwood.subjects.records import BoxEvaluation, ClassBoxes
from budwood.subjects.scoring import average_precision, matches
from budwood.wording import counted

EXAMPLES = 24
NOTHING = "(no subject)"


@dataclass
class Tally:
    """Of one class."""

    finds: list[tuple[float, bool]] = field(default_factory=list)  # score, and whether it is right
    boxes: int = 0
    missed: int = 0
    false_finds: int = 0


def evaluate(
    spotter: Spotter, source: Source, skip_bad: bool
) -> tuple[BoxEvaluation, list[Example]]:
    """AP takes in faint finds too. The rest is of those that `predict` gives by default."""
    manifest, pictures = (
        spotter.predictor.manifest,
        _pictures(spotter, source.boxed or source, skip_bad),
    )
    learned = manifest.findable(spotter.predictor.options.task)
    tallies: defaultdict[str | None, Tally] = defaultdict(Tally)
    surpluses: list[Counter[str | None]] = []
    examples: list[Example] = []
    taught, overlap = taught_pictures(manifest.finder), 0
    for digest, frame in pictures.read("Evaluating"):
        subjects, true = spotter.named(frame, spotter.boxes(frame, FAINTEST)), frame.boxes or []
        found = [Box(*each.box, each.label, each.score) for each in subjects]
        for box, match in zip(found, matches(found, true), strict=True):
            tallies[box.label].finds.append((box.score, match is not None))

        shown = [box for box, each in zip(found, subjects, strict=True) if each.presence >= LIKELY]
        taken = matches(shown, true)
        false = [box for box, match in zip(shown, taken, strict=True) if match is None]
        missed = [box for at, box in enumerate(true) if at not in taken and box.label in learned]
        for box in true:
            tallies[box.label].boxes += 1
        for box in missed:
            tallies[box.label].missed += 1
        for box in false:
            tallies[box.label].false_finds += 1
        surpluses.append(Counter(box.label for box in shown))
        surpluses[-1].subtract(box.label for box in true)
        overlap += digest in taught
        least = examples[-1].faults if len(examples) == EXAMPLES else 0
        if len(missed) + len(false) > least:
            examples.append(Example.of(frame, [b for b in shown if b not in false], missed, false))
            examples = sorted(examples, key=lambda each: -each.faults)[:EXAMPLES]

    boxed = {name: tally for name, tally in tallies.items() if name and tally.boxes}
    per_class = {
        name: ClassBoxes(
            average_precision(tally.finds, tally.boxes),
            tally.boxes,
            tally.missed,
            tally.false_finds,
            fmean(abs(each[name]) for each in surpluses),
        )
        for name, tally in sorted(boxed.items())
        if name in learned
    }
    flatters = f"The model was taught {counted(overlap, 'picture')} of these, which flatters it."
    evaluation = BoxEvaluation(
        ap50=fmean(each.ap50 for each in per_class.values()) if per_class else None,
        count_error=fmean(
            abs(sum(each[name] for name in per_class or learned)) for each in surpluses
        ),
        images=len(surpluses),
        boxes=sum(each.boxes for each in per_class.values()),
        per_class=per_class,
        unlearned={name: tally.boxes for name, tally in boxed.items() if name not in learned},
        split=source.split,
        skipped=len(pictures.bad),
        notes=[*source.notes, *pictures.notes, *[flatters] * bool(overlap)],
    )
    return evaluation, examples


def as_found(spotter: Spotter, boxed: Source) -> Source:
    """What the finder cuts from untaught pictures, false finds too, so that a promise covers it."""
    manifest, pictures = spotter.predictor.manifest, _pictures(spotter, boxed, skip_bad=False)
    taught = taught_pictures(manifest.finder)
    frames = (frame for digest, frame in pictures.read("Finding subjects") if digest not in taught)

    def samples(frame: Frame) -> Iterator[Sample]:
        true: Sequence[Box] = frame.boxes or []
        found = spotter.boxes(frame)
        for box, at in zip(
            found, matches(found, [b._replace(label=None) for b in true]), strict=True
        ):
            pixels = frame.pixels(manifest.image_size, box.edges)
            yield Sample.of(frame.name, NOTHING if at is None else true[at].label, pixels)

    return Source.of(*(sample for frame in frames for sample in samples(frame)))


def _pictures(spotter: Spotter, source: Source, skip_bad: bool) -> Pictures:
    return Pictures(source, spotter.preprocessing, spotter.repository.progress, skip_bad)
