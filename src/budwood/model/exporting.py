"""`export`: the current revision as ONNX."""

from pathlib import Path

from budwood.errors import ModelError
from budwood.extras import require_extra
from budwood.model.keeper import Keeper
from budwood.model.methods import StoredExperts
from budwood.model.prediction import require_classes


def export(keeper: Keeper, folder: Path, task: str | None) -> None:
    require_extra("export")
    from budwood.export import write

    if (method := keeper.method_name()) != "experts":
        raise ModelError(f"Only a model of the experts method can be exported, not a {method} one.")
    # Tracing swaps a network's weights for a while, so it gets a copy that no prediction uses.
    manifest, experts = keeper.twin("cpu").read()
    assert isinstance(experts, StoredExperts)
    require_classes(manifest, task)
    chosen = [expert for name, expert in experts.experts.items() if task in (None, name)]
    write(chosen, folder, keeper.progress)
