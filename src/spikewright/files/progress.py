"""Progress on standard error, shown only once work has proved long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    # A log file gets a line now and then; a terminal gets a moving bar.
    delay, interval = (1.0, 0.2) if sys.stderr.isatty() else (5.0, 15.0)
    return tqdm(items, description, total, leave=False, delay=delay, mininterval=interval, maxinterval=60)


def note(message: str) -> None:
    # On a terminal, the line may hold a bar, which comes back by itself.
    print("\r\x1b[K" * sys.stderr.isatty() + message, file=sys.stderr, flush=True)
