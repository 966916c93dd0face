"""What every adapter promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from budwood.adapters import packing
from budwood.adapters.change import Change, Statistics
from budwood.adapters.packing import Packed, Reader
from budwood.backbones import Backbone, Reach
from budwood.backbones.base import with_children
from budwood.errors import BudwoodError

Changes = Mapping[str, Change]


class Adapter(nn.Module, ABC):
    """One task's changes to a backbone. It holds no frozen weight: `parameters()` is what trains.

    A subclass says how its changes `start` and how to `restore` them from what they stored.
    """

    name: ClassVar[str]
    reach: ClassVar[Reach] = "all"
    default_rank: ClassVar[int] = 2
    learning_rate: ClassVar[float]  # for Adam
    # Under the task's own BatchNorm statistics, weights can take steps this many times larger.
    statistics_boost: ClassVar[float] = 1
    has_rank: ClassVar[bool] = False
    own_statistics: ClassVar[bool] = True  # of the BatchNorm layers within its reach

    def __init__(
        self,
        backbone: Backbone,
        *,
        rank: int | None = None,
        generator: torch.Generator,
        base: Packed | None = None,
    ) -> None:
        super().__init__()
        rank = self._choose_rank(rank, base)
        norms = backbone.batch_norms(self.reach) if self.own_statistics else {}
        statistics = {
            path: Statistics(norm.running_mean.clone(), norm.running_var.clone())  # type: ignore[union-attr]
            for path, norm in norms.items()
        }
        self._hold(backbone, rank, self.start(backbone, rank, generator, base), statistics)

    @classmethod
    @abstractmethod
    def start(
        cls, backbone: Backbone, rank: int, generator: torch.Generator, base: Packed | None
    ) -> Changes:
        """Untrained changes, by the path of the module that each one applies to."""

    @classmethod
    @abstractmethod
    def restore(cls, backbone: Backbone, stored: Reader, base: Packed | None) -> Changes:
        """The changes again, read in the order in which they were stored."""

    def attach(self, backbone: Backbone) -> Backbone:
        """A view of the backbone that computes this task. The backbone itself is untouched."""
        for changes in (self.changes, self.statistics):
            backbone = backbone.view(
                {
                    path: change.applied_to(backbone.get_submodule(path))
                    for path, change in changes.items()
                }
            )
        return backbone

    @torch.no_grad()
    def settled(self, backbone: Backbone) -> Self:
        """A twin that predicts the same with less work, and can be neither trained nor packed."""
        twin = with_children(self, {})
        changes = {path: change.settled() for path, change in self.changes.items()}
        twin._hold(backbone, self.rank, changes, self.statistics)
        return twin

    def entry(self, view: Backbone) -> Callable[[Tensor], Tensor]:
        """Where its reach begins: that takes the shared blocks' output, or else pixels."""
        return view.later if self.reach == "later" else view

    def pack(self) -> dict[str, Tensor]:
        """Everything `unpack` needs, as at most three flat tensors on the CPU."""
        tensors = self._stored() + _stored_by(self.statistics)
        return packing.pack(tensors, self.rank if self.has_rank else None)

    @classmethod
    def unpack(cls, backbone: Backbone, tensors: Packed, base: Packed | None = None) -> Self:
        """The adapter that was packed, in evaluation mode."""
        stored = Reader(tensors, f"{cls.name} adapter")
        changes = cls.restore(backbone, stored, base)
        # In format 1, sign-rkr had statistics of its own too.
        norms = backbone.batch_norms(cls.reach) if cls.own_statistics or stored.has_floats else {}
        statistics = {
            path: Statistics(stored.floats([norm.num_features]), stored.floats([norm.num_features]))
            for path, norm in norms.items()
        }
        stored.finish()
        # The constructor would draw a fresh adapter, which takes far longer than reading one.
        adapter = cls.__new__(cls)
        nn.Module.__init__(adapter)
        rank = stored.rank if cls.has_rank else cls.default_rank
        adapter._hold(backbone, rank, changes, statistics)
        return adapter.eval()

    def parameter_groups(self) -> list[dict[str, object]]:
        """`parameters()` with their learning rates, as Adam takes them."""
        rate = self.rate_for(with_statistics=bool(self.statistics))
        return [{"params": list(self.parameters()), "lr": rate}]

    @classmethod
    def rate_for(cls, *, with_statistics: bool) -> float:
        return cls.learning_rate * (cls.statistics_boost if with_statistics else 1)

    def new_base(self) -> dict[str, Tensor] | None:
        """Tensors that this task leaves to the model, for later tasks to take as `base`."""
        return None

    @property
    def parameter_count(self) -> float:
        """What the task adds, as the papers count: a bit is 1/32, statistics are free."""
        return sum(
            tensor.numel() / (32 if tensor.dtype == torch.bool else 1)
            for tensor in _stored_by(self.changes)
        )

    def _choose_rank(self, rank: int | None, base: Packed | None) -> int:
        if rank is not None and rank < 1:
            raise BudwoodError(f"The rank must be at least 1, not {rank}.")
        return rank or self.default_rank

    def _stored(self) -> list[Tensor]:
        return _stored_by(self.changes)

    def _hold(self, backbone: Backbone, rank: int, changes: Changes, statistics: Changes) -> None:
        self.rank, self.changes, self.statistics = rank, changes, statistics
        # Registered as a list, because a ModuleDict refuses the dots in a path.
        self.parts = nn.ModuleList([*changes.values(), *statistics.values()])
        if backbone.device.type != "cpu":
            self.to(backbone.device)


def _stored_by(changes: Changes) -> list[Tensor]:
    return [tensor for change in changes.values() for tensor in change.stored()]
