"""The command lines."""

from rnnframe.cli.main import exit_status, main

__all__ = ["exit_status", "main"]
