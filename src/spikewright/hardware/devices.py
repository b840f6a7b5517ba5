"""One device's latency and power, what follows from them, and the thesis's four devices."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class DeviceFigures:
    """For one sample a call. A figure that is None was not measured."""

    device: str
    basis: str  # measured, estimated or published
    latency_ms: float
    latency_sd_ms: float | None = None
    idle_w: float | None = None
    running_w: float | None = None
    dynamic_w: float | None = None

    @property
    def energy_mj(self) -> float | None:
        """The thesis's equation 4-6: dynamic power times latency."""
        return None if self.dynamic_w is None else self.dynamic_w * self.latency_ms

    @property
    def edp_ujs(self) -> float | None:
        """Its equation 4-7: that energy times latency."""
        return None if self.energy_mj is None else self.energy_mj * self.latency_ms

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"energy_mj": self.energy_mj, "edp_ujs": self.edp_ujs}


THESIS_DEVICES = (
    DeviceFigures("Core i7-6700", "published", 2.455, 0.1, 12.2, 26.3, 14.0),
    DeviceFigures("Loihi (Kapoho Bay)", "published", 7.222, 0.03, 0.261, 0.320, 0.058),
    DeviceFigures("Neural Compute Stick 2", "published", 1.787, 0.02, 0.56, 1.17, 0.62),
    DeviceFigures("Coral Edge TPU", "published", 0.204, 0.002, 0.364, 1.023, 0.659),
)
"""Tables 5 and 6 of Buettner's thesis, for its heartbeat CNN."""
