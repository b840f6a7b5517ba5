"""Ctrl-C, also while the main thread is deep in a compiler or a kernel and cannot hear it."""

import atexit
import os
import signal
import socket
import sys
import threading
import time

from spikewright.files.atomic import unfinished

_GRACE_SECONDS = 0.8


def _end_now() -> None:
    for path in list(unfinished):
        path.unlink(missing_ok=True)
    os._exit(130)


def _interrupt(_number: int, _frame: object) -> None:
    # The interpreter would crash if it shut down under another thread that is compiling.
    atexit.register(_end_now)
    atexit.register(sys.stdout.flush)
    raise KeyboardInterrupt


def end_promptly_on_interrupt() -> None:
    """The usual KeyboardInterrupt gets a moment to unwind. After that the process ends where it stands."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while signal.SIGINT not in heard.recv(64):
            pass
        time.sleep(_GRACE_SECONDS)
        _end_now()

    # Within a finaliser or a callback from C it cannot unwind: Python would print it and carry on.
    sys.unraisablehook = lambda lost: _end_now() if lost.exc_type is KeyboardInterrupt else sys.__unraisablehook__(lost)
    threading.Thread(target=watch, daemon=True).start()
