"""The page that `evaluate --report` writes."""

from collections.abc import Sequence
from pathlib import Path

from budwood.report.confusion import cells_of, lay_out, mix_ups
from budwood.report.gallery import Example, by_cell, of_unlearned, worst_mistakes
from budwood.report.page import write_page
from budwood.results import Evaluation, Info


def write_evaluation(
    file: Path,
    evaluation: Evaluation,
    examples: Sequence[Example],
    info: Info,
    *,
    model: str,
    data: str,
    task: str | None,
) -> None:
    cells = cells_of(evaluation.confusion)
    examples = sorted(examples, key=lambda example: example.verdict.dullness)
    values = {
        "evaluation": evaluation,
        "info": info,
        "model": model,
        "data": data,
        "task": task,
        "weakest_first": sorted(evaluation.per_class.items(), key=lambda item: item[1].accuracy),
        "matrix": lay_out(cells),
        "mix_ups": mix_ups(cells),
        # Numbers stand for names in links, since a name may hold any character.
        "class_numbers": {name: number for number, name in enumerate(evaluation.per_class)},
        "cell_numbers": {(c.label, c.predicted): number for number, c in enumerate(cells)},
        "examples": by_cell(examples),
        "worst_mistakes": worst_mistakes(examples),
        "strangers": of_unlearned(examples),
        "heat_shows": {example.shows for example in examples},
    }
    write_page(file, "evaluation.html", values)
