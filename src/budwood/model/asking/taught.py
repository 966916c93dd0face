"""The images that a model was taught, and their copies, which are no evidence of how good it is."""

import torch
from torch import Tensor

from budwood.data import Decoded
from budwood.experts import policy
from budwood.experts.insight import similarity
from budwood.experts.memory.marks import mark_of
from budwood.model.methods.base import Method, pixels_of
from budwood.model.methods.experts import ensemble_of


class Taught:
    def __init__(self, method: Method) -> None:
        experts = ensemble_of(method, "inspect").experts if method.has_tasks else {}
        marks = {name: expert.marks() for name, expert in experts.items() if expert.marks}
        self._digests = method.seen_images().union(*(each.digests for each in marks.values()))
        self._marks = {name: own.marks.double() for name, own in marks.items() if len(own.marks)}
        # Relative, since one domain's different images are nearer than another's copies.
        self._usual = {name: similarity.usual_distance(x) for name, x in self._marks.items()}
        self.untold = {name for name, e in experts.items() if not (e.can_learn or e.marks)}

    def __contains__(self, image: Decoded) -> bool:
        if image.digest in self._digests:
            return True
        mark = marked(image)[None]
        return any(_is_copy(mark, marks, self._usual[name]) for name, marks in self._marks.items())

    def reach(self, expert: str, marks: Tensor) -> float:
        """Within which two of these marks are of one picture, even if all of them are."""
        return policy.COPY * max(self._usual.get(expert, 0), similarity.usual_distance(marks))


def _is_copy(mark: Tensor, marks: Tensor, usual: float) -> bool:
    """Where different images crowd together, as dark ones do, a copy must be nearer still."""
    distances = similarity.squared_distances(mark, marks)[0]
    crowded = distances.kthvalue(min(len(marks), policy.NEIGHBOURS + 1)).values
    return bool(distances.min() < policy.COPY * min(usual, 2 * float(crowded)))


def marked(image: Decoded) -> Tensor:
    return mark_of(pixels_of(image)).to(torch.double)
