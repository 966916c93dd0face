"""DSSAE with knowledge of the task that the paper says it lacks, to measure what that is worth."""

from torch import Tensor

from budwood.baselines.base import Needs
from budwood.baselines.dssae.ensemble import DSSAE


class GrownAtBoundaries(DSSAE):
    """One expert for each task: the true boundaries stand in for Eq. 6."""

    needs = Needs(boundaries=True, stored_images=True)

    def end_task(self) -> None:
        self.finish()
        self._training = None

    def _test_for_growth(self) -> None:
        pass


class RoutedByTask(DSSAE):
    """One expert for a whole test task, as in the code of the authors' later method, TFDSViT."""

    needs = Needs(stored_images=True, whole_test_tasks=True)

    def predict(self, images: Tensor) -> list[str]:
        errors = self._errors(self.experts, self.checked(images))
        best = int(errors.sum(dim=0).argmin()) if self.experts else None
        return self._labels(self.answer(images, best))
