import torch
import torch.nn.functional as F
from torch import Tensor

from budwood.baselines.base import Needs, Setting
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.memories import Exemplars, Pile


class ICaRL(Finetune):
    """Distils on herded exemplars, and predicts their nearest mean (Rebuffi et al., 2017).

    This is the online form, which herds and predicts in logit space. Readings: stored outputs give
    later classes no probability; until a task ends, its latest images stand in for exemplars.

    The source's weight of 1 is on a mean over exemplars and outputs. Here the outputs grow, so
    `distillation` takes that division: it is 1 over the number of classes in the whole stream.
    """

    needs = Needs(boundaries=True, stored_images=True)

    def __init__(self, setting: Setting, *, steps: int = 1, distillation: float = 0.1) -> None:
        super().__init__(setting, steps=steps)
        self.distillation = distillation
        self.task = Pile()
        self.exemplars = Exemplars(setting.memory_size)
        self.outputs: list[Tensor] = []  # the exemplars' softmax at the last boundary, by class
        self.means = torch.zeros(0)  # of their logits

    def step(self, pixels: Tensor, targets: Tensor) -> None:
        self.task.add(pixels, targets)
        for _ in range(self.steps):
            loss = F.cross_entropy(self.classifier(pixels), targets)
            if self.outputs:
                loss = loss + self.distillation * self.drift()
            self.classifier.descend(loss, self.setting.learning_rate)

    def drift(self) -> Tensor:
        """The KL divergence from stored to current outputs, on one exemplar of each old class."""
        picks = [(c, int(self.draw_rows(len(rows), 1))) for c, rows in enumerate(self.outputs)]
        pixels = torch.stack([self.exemplars.of_class[c][row] for c, row in picks])
        stored = torch.stack([self.outputs[c][row] for c, row in picks])
        current = self.classifier(pixels).log_softmax(dim=1)[:, : len(self.outputs)]
        return F.kl_div(current, stored, reduction="batchmean")

    def end_task(self) -> None:
        if self.task:
            logits = self.classifier.logits
            self.exemplars.admit(*self.task.drain(), len(self.classes), logits)
            of_class = [logits(pixels) for pixels in self.exemplars.of_class]
            self.outputs = [rows.softmax(dim=1) for rows in of_class]
            self.means = torch.stack([rows.mean(dim=0) for rows in of_class])

    def finish(self) -> None:
        self.end_task()

    def scores(self, pixels: Tensor) -> Tensor:
        classes, means = len(self.classes), self.means
        if self.task:
            joined = self.exemplars.joined_with(*self.task.contents(), classes)
            latest = (images[-self.exemplars.share(classes) :] for images in joined)
            means = torch.stack([self.classifier.logits(images).mean(dim=0) for images in latest])
        return -(self.classifier.logits(pixels)[:, None] - means).square().sum(dim=2)

    @property
    def stored_bytes(self) -> int:
        outputs = sum(rows.nbytes for rows in self.outputs)
        return super().stored_bytes + self.task.nbytes + self.exemplars.nbytes + outputs
