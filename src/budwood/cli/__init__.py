"""The command line. It parses and prints; `budwood.Model` does the work."""

from budwood.cli.app import main

__all__ = ["main"]
