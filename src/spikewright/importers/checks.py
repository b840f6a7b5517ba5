"""What stands between a model file and a wrong import: damage is named, and outputs are compared."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.float_network import Network


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Parsers meet a damaged file with errors of any class, so all but a lack of memory are put down to the file."""
    try:
        yield
    except (SpikewrightError, MemoryError, Warning):
        raise
    except Exception as error:
        raise SpikewrightError(f"it is not a whole {kind} ({type(error).__name__}: {error})") from error


def require_same_outputs(whole: Network, x: np.ndarray, expected: np.ndarray, hint: str, tolerance: float) -> None:
    """The check of an imported network against what its own framework computes."""
    found, expected = whole.run(x).ravel(), expected.astype(float)
    gap = (
        np.abs(found - expected.ravel()).max() / max(np.abs(expected).max(), 1e-12)
        if found.size == expected.size
        else 1
    )
    if not gap <= tolerance:
        raise SpikewrightError(
            f"the imported network differs from the model by {gap:.1%} of its largest output; {hint}"
        )
