"""The page that `evaluate --report` writes."""

from pathlib import Path

from budwood.report.confusion import cells_of, lay_out, mix_ups
from budwood.report.page import write_page
from budwood.results import Evaluation, Info


def write_evaluation(
    file: Path, evaluation: Evaluation, info: Info, *, model: str, data: str, task: str | None
) -> None:
    cells = cells_of(evaluation.confusion)
    values = {
        "evaluation": evaluation,
        "info": info,
        "model": model,
        "data": data,
        "task": task,
        "weakest_first": sorted(evaluation.per_class.items(), key=lambda item: item[1].accuracy),
        "matrix": lay_out(cells),
        "mix_ups": mix_ups(cells),
    }
    write_page(file, "evaluation.html", values)
