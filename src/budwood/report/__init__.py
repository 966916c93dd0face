"""Results as HTML pages that hold everything they show."""

from budwood.report.evaluation import write_evaluation

__all__ = ["write_evaluation"]
