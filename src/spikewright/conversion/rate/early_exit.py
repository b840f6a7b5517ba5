"""Early exit: a sample stops once its two highest logits are further apart than the steps left could undo."""

from dataclasses import replace

import numpy as np

from spikewright.conversion.fidelity import chance_of_overtaking
from spikewright.engine.result import margins_of
from spikewright.evaluation.tasks import with_rival
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import evenly, spans
from spikewright.network.codes import RateCode

_MOST_SAMPLES = 4096
_MOST_UPDATES = 1 << 30  # of neurons, over all samples
_LOGITS_A_BATCH = 1 << 22
_DEVIATIONS = np.arange(0.25, 8, 0.05)
_LEAST_SAMPLES = 12


def checked_steps(timesteps: int) -> np.ndarray:
    """The steps after which to look. The compiled engine is at its best running four or eight between looks."""
    steps = np.arange(1, timesteps)
    return steps[steps % np.where(timesteps <= 8, 2, np.where(steps <= 16, 4, 8)) == 0]


def with_exit_margins(snn: SpikingNetwork, x: np.ndarray) -> SpikingNetwork:
    """The smallest margins under which at most `exit_loss` of the labels are expected, and seen on `x`, to change.

    At each step the lead's final value is predicted from its present one by regression. The scatter about
    that line gives a chance of being overtaken also where `x` is too small to show one case.
    """
    x = evenly(x, int(np.clip(_MOST_UPDATES // snn.circuit.updates, 32, _MOST_SAMPLES)))
    checks, margins = checked_steps(snn.timesteps) - 1, np.full(snn.timesteps, np.inf)
    if len(x) >= _LEAST_SAMPLES and len(checks):
        size = max(1, _LOGITS_A_BATCH // (snn.class_count * snn.timesteps))
        now, finally_ = np.concatenate([_leads(snn, x[rows], checks) for rows in spans(len(x), size)], axis=1)
        slope = (now * finally_).sum(axis=0) / np.maximum((now**2).sum(axis=0), 1e-30)
        scatter = (finally_ - slope * now).std(axis=0) + 1e-6 * np.abs(finally_).mean() + 1e-30
        noise = np.where(slope > 0, scatter / np.maximum(slope, 1e-30), np.inf)
        risks = chance_of_overtaking(now, noise)
        for deviations in _DEVIATIONS:
            leaves = now > deviations * noise
            exits = leaves & (leaves.cumsum(axis=1) == 1)
            if max(risks[exits].sum(), np.count_nonzero(finally_[exits] < 0)) <= snn.exit_loss * len(x):
                margins[checks] = deviations * noise
                break
    return replace(snn, circuit=replace(snn.circuit, code=RateCode(snn.timesteps, margins)))


def _leads(snn: SpikingNetwork, x: np.ndarray, checks: np.ndarray) -> np.ndarray:
    """For each sample and check: the leading class's lead then, and at the last step (below zero if it lost)."""
    recording = snn.run(x, record=True)
    logits = recording.logits_by_step.reshape(len(x), snn.timesteps, -1)
    now = margins_of(logits[:, checks])
    final = with_rival(logits[:, -1])
    leaders = recording.labels_by_step[:, checks]
    rival = np.where(leaders == final.argmax(axis=1)[:, None], *np.sort(final, axis=1)[:, -2:].T[:, :, None])
    return np.stack([now, np.take_along_axis(final, leaders, axis=1) - rival]).astype(np.float64)
