"""Runs the command line for `python -m pliant`."""

from pliant.cli import main

main()
