"""The options of `convert`, checked once."""

from dataclasses import dataclass
from numbers import Real

from spikewright.errors import SpikewrightError, require_choice, require_count
from spikewright.evaluation.tasks import TASKS
from spikewright.exporters.nir_readers import reader_named
from spikewright.network.codes import CODE_NAMES, MOST_TIMESTEPS, RadixCode, RateCode
from spikewright.network.neurons import IntegrateAndFire

_OF_THE_RATE_CODE = ("timesteps", "neuron", "reset", "normalise", "percentile", "calibrate", "exit_loss")

CORRECTIONS = ("gain", "bias", "potential")
"""What can correct a rate-coded layer's mean rates."""


@dataclass
class Options:
    """None leaves a choice to the conversion."""

    code: str | None = None
    task: str | None = None
    target: str | None = None
    weight_bits: int | None = None
    timesteps: int | None = None
    neuron: str | None = None
    reset: str | None = None
    normalise: str | None = None
    percentile: float | None = None
    calibrate: str | None = None
    exit_loss: float | None = None
    reader: str | None = None

    def __post_init__(self) -> None:
        require_choice("code", self.code, (None, *CODE_NAMES))
        require_choice("task", self.task, (None, *TASKS))
        require_choice("target", self.target, (None, "loihi"))
        require_choice("neuron", self.neuron, (None, "binary", "signed"))
        require_choice("calibrate", self.calibrate, (None, *CORRECTIONS, "none"))
        if self.timesteps is not None:
            self.timesteps = require_count("timesteps", self.timesteps, MOST_TIMESTEPS)
        if self.weight_bits is not None:
            self.weight_bits = require_count("weight_bits", self.weight_bits, 16, least=4)
        if self.exit_loss is not None and not (isinstance(self.exit_loss, Real) and 0 < float(self.exit_loss) <= 0.5):
            raise SpikewrightError(f"exit_loss must be above 0 and at most 0.5, not {self.exit_loss!r}")
        if reader_named(self.reader).is_named:
            self._keep_to_reader()
        given = [name for name in _OF_THE_RATE_CODE if getattr(self, name) is not None]
        if given and self.code not in (None, RateCode.name):
            raise SpikewrightError(f"{given[0]} belongs to the rate code: leave it out with the {self.code} code")
        if self.code is None and (given or self.target):
            self.code = RateCode.name
        if self.target:
            if self.weight_bits not in (None, 8, 16):
                raise SpikewrightError("Loihi's weights have 8 bits: leave out weight_bits")
            if self.neuron == "signed":
                raise SpikewrightError("Loihi has no signed spikes: use binary neurons")
            if self.code == RadixCode.name:
                raise SpikewrightError(
                    "Loihi's neurons cannot double their potential: use the first-spike or rate code"
                )
        _ = self.rate_neurons  # These check themselves.

    def _keep_to_reader(self) -> None:
        reader = reader_named(self.reader)
        if self.code not in (None, RateCode.name) or self.neuron == "signed" or self.target:
            raise SpikewrightError(
                f"{reader.title} runs the rate code with binary neurons: leave out code, neuron and target"
            )
        if reader.bursts and self.reset == "hard":
            raise SpikewrightError(f"{reader.title} imports every neuron with a soft reset: leave out reset")
        self.neuron = "binary"

    @property
    def bursts(self) -> bool:
        return reader_named(self.reader).bursts

    @property
    def starts_at_zero(self) -> bool:
        """Whether the reader could not be told of any other starting potential."""
        return self.bursts or (reader_named(self.reader).resets_to_zero and self.reset == "hard")

    @property
    def rate_neurons(self) -> list[IntegrateAndFire]:
        """Those to try, from the one preferred in a tie to the one most likely to do."""
        reset = "soft" if self.reset is None else self.reset
        kinds = [self.neuron] if self.neuron else ["binary"] + ["signed"] * (reset == "soft" and not self.target)
        return [IntegrateAndFire(kind == "signed", reset) for kind in kinds]
