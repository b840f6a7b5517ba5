"""Ctrl-C, also while the main thread is deep in a compiler or a kernel and cannot hear it."""

import os
import signal
import socket
import threading
import time

from spikewright.files.atomic import unfinished

_GRACE_SECONDS = 0.8


def end_promptly_on_interrupt() -> None:
    """The usual KeyboardInterrupt gets a moment to unwind. After that the process ends where it stands."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while signal.SIGINT not in heard.recv(64):
            pass
        time.sleep(_GRACE_SECONDS)
        for path in list(unfinished):
            path.unlink(missing_ok=True)
        os._exit(130)

    threading.Thread(target=watch, daemon=True).start()
