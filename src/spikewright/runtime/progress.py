"""Progress on standard error, shown only once work has proved long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from spikewright.runtime.ranks import rank

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    # A log file gets a line now and then; a terminal gets a moving bar.
    delay, interval = (1.0, 0.2) if sys.stderr.isatty() else (5.0, 15.0)
    return tqdm(
        items,
        description,
        total,
        leave=False,
        position=0,
        delay=delay,
        mininterval=interval,
        maxinterval=60,
        disable=rank() > 0,
    )


def note(message: str) -> None:
    # On a terminal, the line may hold a bar, which comes back by itself.
    if rank() == 0:
        print("\r\x1b[K" * sys.stderr.isatty() + message, file=sys.stderr, flush=True)
