"""Turn a trained network into a spiking one, run it in microseconds, and count what it costs."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from spikewright.errors import SpikewrightError, SpikewrightWarning, needing_pytorch

if TYPE_CHECKING:
    from spikewright import ecg, events, hardware, report
    from spikewright.conversion.convert import convert
    from spikewright.conversion.diagnosis import diagnose
    from spikewright.conversion.finetune import finetune
    from spikewright.conversion.fresh import fresh_network
    from spikewright.conversion.opening import load
    from spikewright.evaluation.evaluate import evaluate
    from spikewright.models.sequence import SequenceNetwork
    from spikewright.models.spiking import SpikingNetwork

__all__ = [
    "SequenceNetwork",
    "SpikewrightError",
    "SpikewrightWarning",
    "SpikingNetwork",
    "convert",
    "diagnose",
    "ecg",
    "evaluate",
    "events",
    "finetune",
    "fresh_network",
    "hardware",
    "load",
    "report",
]

# Names resolve on first use, so that `spikewright --help` loads neither NumPy nor Numba.
_HOMES = {
    "SequenceNetwork": "models.sequence",
    "SpikingNetwork": "models.spiking",
    "convert": "conversion.convert",
    "diagnose": "conversion.diagnosis",
    "finetune": "conversion.finetune",
    "fresh_network": "conversion.fresh",
    "evaluate": "evaluation.evaluate",
    "load": "conversion.opening",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        with needing_pytorch(name):
            module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    except SpikewrightError as missing:  # Only a call may fail, as `help` and `import *` look up every name.
        return partial(_refuse, missing)
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def _refuse(error: SpikewrightError, /, *_args: Any, **_options: Any) -> None:
    raise error


def __dir__() -> list[str]:
    return __all__
