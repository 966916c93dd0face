"""`learn`: one update from data that can be checked in full before any long work."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from budwood.data import Source, Survey, decode, survey
from budwood.errors import ModelError
from budwood.experts.lesson import Lesson
from budwood.experts.teaching import Recipe
from budwood.model.keeper import Keeper, Start
from budwood.model.methods import StoredExperts, pixels_of
from budwood.model.sharding import SpreadLesson
from budwood.model.updates import report, summarise
from budwood.progress import Progress, track
from budwood.results import Update
from budwood.wording import counted

IMAGES_FOR_FILTERS = 2000


def learn(
    keeper: Keeper,
    source: Source,
    test: Source | None,
    task: str | None,
    recipe: Recipe,
    *,
    skip_bad: bool,
    refit: bool,
    ray: str | None,
) -> Update:
    if (method := keeper.method_name()) != "experts":
        raise ModelError(f"A {method} model learns from streams only. Use `stream`.")
    keeper.check()
    size = keeper.image_size(source)
    found = survey(source, size, skip_bad=skip_bad, progress=keeper.progress)
    notes = [*found.notes, *(_overlap(found, test, size, keeper.progress) if test else ())]

    def read(wanted: Collection[bytes]) -> Iterator[tuple[bytes, Tensor]]:
        return ((image.digest, pixels_of(image)) for image in found.read(wanted))

    def first_images() -> Tensor:
        return torch.stack([pixels for _, pixels in read(lesson.sample(IMAGES_FOR_FILTERS).labels)])

    lesson = Lesson(found.labels, read, keeper.progress)
    with keeper.draft(Start(first_images, size, recipe.seed)) as draft:
        experts = draft.method
        assert isinstance(experts, StoredExperts)
        if ray is not None:
            lesson = SpreadLesson(
                found.labels, read, keeper.progress, address=ray, manifest=draft.basis
            )
        outcome = (experts.refit if refit else experts.learn)(lesson, task, recipe)
        draft.save(summarise("refitted on" if refit else "learned", outcome))
        return report(draft, task, outcome, len(found.skipped), notes)


def _overlap(found: Survey, test: Source, size: int, progress: Progress) -> Iterator[str]:
    images = track(decode(test, size), "Comparing with the test split", test.count, progress)
    if shared := {image.digest for image in images if image.digest in found.labels}:
        yield f"The test split holds {counted(len(shared), 'image')} of the training split too."
