"""Standard input that Ctrl-C ends, so that a command can still finish with what it has read."""

import os
import signal
import sys
from typing import TextIO

from spikewright.errors import warn


class LiveInput:
    """From the first read on, Ctrl-C or a termination signal ends the input. A second one ends the process.

    Losing the terminal, as when a remote login drops, also ends the input.

    Attributes:
        status: What to exit with once the work is saved; 0 if the input came to its own end.
    """

    def __init__(self) -> None:
        self.status = 0
        self._is_listening = False

    def read1(self, size: int) -> bytes:
        if not self._is_listening:
            self._listen()
        try:
            return sys.stdin.buffer.read1(size)  # type: ignore[union-attr]
        except OSError as error:  # as when a serial device is unplugged
            warn(f"standard input broke off: {error.strerror}")
            self.status = 1
            return b""

    def end_with_output(self) -> None:
        """For when the reader of standard output has gone, as one further down a pipeline does on Ctrl-C."""
        self.status = self.status or 1
        _detach(sys.stdout)
        _detach(sys.stdin)

    def _listen(self) -> None:
        self._is_listening = True
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        wakeup = signal.set_wakeup_fd(-1)  # Through it, `cli.interrupt` would end the process a moment later.

        def end(number: int, _frame: object) -> None:
            self.status = 128 + number
            _detach(sys.stdin)  # Python repeats the interrupted read, which now finds the end of a file.
            signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
            for each, handler in handlers.items():
                signal.signal(each, handler)

        terminals = [stream for stream in (sys.stdout, sys.stderr) if stream.isatty()]

        def hang_up(number: int, frame: object) -> None:  # It stays in place: the shell and the system each send one.
            for stream in terminals:
                _detach(stream)
            end(number, frame)

        for number, handler in handlers.items():
            if handler is not signal.SIG_IGN:
                signal.signal(number, end)
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, hang_up)


def _detach(stream: TextIO) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, stream.fileno())
    os.close(null)
