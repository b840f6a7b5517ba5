"""Converting with only what one framework's NIR importer can run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikewright.conversion.options import Options
from spikewright.conversion.rate.quantise import HEADROOM_STEPS
from spikewright.errors import SpikewrightError
from spikewright.exporters.nir_readers import LEAST_AGREEMENT, LEAST_CHECKED
from spikewright.exporters.to_nir import NirExport
from spikewright.models.spiking import SpikingNetwork

_AIM = 0.996  # on the calibration samples, so that other samples keep LEAST_AGREEMENT


def fitted_to_reader(convert: Callable[[Options], SpikingNetwork], options: Options, x: np.ndarray) -> SpikingNetwork:
    """Where the reader's neurons burst, the steps double until that hardly changes an answer."""
    if options.bursts and len(x) < LEAST_CHECKED:
        raise SpikewrightError(f"checking the labels for this reader takes {LEAST_CHECKED} samples, not {len(x)}")
    export = NirExport(snn := convert(options), options.reader)
    figures: dict[str, object] = {"reader": options.reader}
    if options.bursts:
        while (agreement := export.agreement(x)) < _AIM and not options.timesteps and snn.timesteps < HEADROOM_STEPS:
            snn = convert(replace(options, timesteps=min(2 * snn.timesteps, HEADROOM_STEPS)))
            export = NirExport(snn, options.reader)
        if agreement < LEAST_AGREEMENT:
            raise SpikewrightError(
                f"{export.limit}, which at {snn.timesteps} steps changes {1 - agreement:.1%} of the calibration "
                f"samples' {export.answers}: try more steps, or another reader"
            )
        figures["reader_agreement"] = agreement
    return replace(snn, provenance=snn.provenance | {"conversion": snn.provenance["conversion"] | figures})
