"""Experts as one ONNX graph, for programs that have neither torch nor budwood."""

from budwood.export.folder import EXAMPLE, FILES, write

__all__ = ["EXAMPLE", "FILES", "write"]
