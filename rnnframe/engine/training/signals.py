"""Defers SIGTERM and Ctrl-C until the training state can be saved."""

from __future__ import annotations

import signal
import threading
from typing import Any


class StopRequest:
    """Within `with`, the first signal is only noted. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._before: dict[int, Any] = {}

    def __call__(self) -> bool:
        return self.signal is not None

    def __enter__(self) -> StopRequest:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def exit(self) -> SystemExit:
        """The exception to exit with. Its status is the one that a shell reports for a process ended by the signal."""
        return SystemExit(128 + (self.signal or signal.SIGTERM))

    def _note(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
