"""Lets `python -m budwood` stand in for the command."""

from budwood.cli import main

main()
