"""The same work on many items through joblib: on local cores, or on a Dask cluster."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from spikewright.errors import SpikewrightError, import_extra, require_count
from spikewright.runtime.progress import progress

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Fault = SpikewrightError | OSError
MOST_THREADS = 1024
_CONNECT_SECONDS = 5
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """Bound the engines, BLAS and OpenMP, unless `count` is None."""
    with ExitStack() as stack:
        if count is not None:
            from threadpoolctl import threadpool_limits

            count = require_count("threads", count, MOST_THREADS)
            stack.callback(_thread_limit.reset, _thread_limit.set(count))
            stack.enter_context(threadpool_limits(count))
        yield


def available_cores() -> int:
    if limit := _thread_limit.get():
        return limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def attempt(work: Callable[[Item], Outcome], item: Item) -> Outcome | Fault:
    try:
        return work(item)
    except (SpikewrightError, OSError) as error:
        return error.with_traceback(None)


def _attempt_elsewhere(work: Callable[[Item], Outcome], item: Item, folder: str) -> tuple[Outcome | Fault, list[Any]]:
    """In another process, from where warnings must be carried back."""
    if os.path.isdir(folder):  # noqa: PTH112
        os.chdir(folder)
    with warnings.catch_warnings(record=True) as caught:
        return attempt(work, item), [each.message for each in caught]


@dataclass(frozen=True)
class Workers:
    """`count` local ones (by default one a core), or those of the Dask scheduler at the address `cluster`.

    A cluster's workers need Spikewright, and any files under the same paths.
    """

    count: int | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            require_count("threads", self.count, MOST_THREADS)

    def attempts(
        self, work: Callable[[Item], Outcome], items: Sequence[Item], description: str, processes: bool = False
    ) -> Iterator[Outcome | Fault]:
        """In order, with the error in place of the result where an item is bad.

        Local workers are threads, which suits the compiled kernels, unless `processes` is set.
        """
        count = min(self.count or available_cores(), len(items))
        if self.cluster is None and count <= 1:
            yield from (attempt(work, item) for item in progress(items, description))
            return
        from joblib import Parallel, delayed, parallel_config

        with ExitStack() as stack:
            if self.cluster is None and not processes:
                outcomes = Parallel(count, "threading", "generator")(delayed(attempt)(work, item) for item in items)
                yield from progress(outcomes, description, len(items))
                return
            if self.cluster is not None:
                stack.enter_context(_client(self.cluster))
                stack.enter_context(parallel_config("dask", wait_for_workers_timeout=60))
            calls = (delayed(_attempt_elsewhere)(work, item, os.getcwd()) for item in items)  # noqa: PTH109
            parallel = Parallel(-1 if self.cluster else count, return_as="generator", batch_size=1)
            for outcome, messages in progress(parallel(calls), description, len(items)):
                for message in messages:
                    warnings.warn(message, stacklevel=2)
                yield outcome

    def results(
        self, work: Callable[[Item], Outcome], items: Sequence[Item], description: str, processes: bool = False
    ) -> Iterator[Outcome]:
        """As `attempts`, but the first bad item raises."""
        for outcome in self.attempts(work, items, description, processes):
            if isinstance(outcome, SpikewrightError | OSError):
                raise outcome
            yield outcome


def _client(address: str) -> Any:
    distributed = import_extra("distributed", "cluster", "A cluster")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SpikewrightError(f"no Dask scheduler answers at {address}: {error}") from None
