"""Compiled passes through time over one layer of neurons, forward and backward.

Sequences are float32, as (steps, samples, neurons). `network/sequence.py` has the equations.
"""

from typing import NamedTuple

import numpy as np

from spikewright.engine.jit import entry, inlined

STEEPNESS = 2.0
"""A spike's surrogate slope is 1 / (1 + STEEPNESS * |v - threshold| / width)**2 / width, whose area is one spike."""
_ZERO, _ONE = np.float32(0), np.float32(1)
_NEGLIGIBLE = np.float32(1e-25)


class Neurons(NamedTuple):
    """A float32 number for each neuron."""

    potential_kept: np.ndarray  # one minus the leak
    current_kept: np.ndarray
    drive: np.ndarray
    floor: np.ndarray
    start: np.ndarray
    threshold: np.ndarray  # They fire strictly above it; infinite for integrators.
    reset_kept: np.ndarray  # After a spike, v = reset_kept * v + reset_added.
    reset_added: np.ndarray
    peak_slope: np.ndarray  # 1 / width


@inlined
def _flushed(value: float) -> float:
    """Leaks would otherwise lead into the subnormal numbers, on which processors are many times slower."""
    return _ZERO if abs(value) < _NEGLIGIBLE else value  # type: ignore[return-value]


@entry
def scan_forward(
    neurons: Neurons,
    fires: bool,
    sums: np.ndarray,
    loop_weights: np.ndarray,
    loop_delays: np.ndarray,
    potentials: np.ndarray,
    sent: np.ndarray,
) -> None:
    """Fill `potentials` (before any reset) and `sent`, from the bias and other layers' input in `sums`.

    The layer hears itself through `loop_weights`, as (connection, from, to).
    """
    potential_kept, current_kept, drive, floor, start, threshold, reset_kept, reset_added, _ = neurons
    steps, samples, count = sums.shape
    current, potential = np.zeros((samples, count), np.float32), np.zeros((samples, count), np.float32) + start
    echo = np.empty_like(current)
    for step in range(steps):
        for sample in range(samples):
            for n in range(count):
                current[sample, n] = _flushed(current_kept[n] * current[sample, n]) + sums[step, sample, n]
        for loop, delay in enumerate(loop_delays):
            if delay <= step:
                current += np.dot(sent[step - delay], loop_weights[loop], echo)
        for sample in range(samples):
            before_reset, after_reset, out = potentials[step, sample], potential[sample], sent[step, sample]
            for n in range(count):
                v = _flushed(potential_kept[n] * after_reset[n]) + drive[n] + current[sample, n]
                before_reset[n] = max(v, floor[n])
            for n in range(count):
                v = before_reset[n]
                spike = np.float32(v > threshold[n])
                after_reset[n] = (_ONE - spike) * v + spike * (reset_kept[n] * v + reset_added[n])
                out[n] = spike if fires else v


@entry
def scan_backward(
    neurons: Neurons,
    fires: bool,
    by_sent: np.ndarray,
    loop_weights: np.ndarray,
    loop_delays: np.ndarray,
    potentials: np.ndarray,
    by_sums: np.ndarray,
) -> None:
    """Fill `by_sums`, the gradient of `sums`, from that of `sent`. None flows through the spike that causes a reset.

    Here `loop_weights` is (connection, to, from).
    """
    potential_kept, current_kept, _, floor, _, threshold, reset_kept, _, peak_slope = neurons
    steps, samples, count = potentials.shape
    by_current, by_potential = np.zeros((samples, count), np.float32), np.zeros((samples, count), np.float32)
    by_output, echo = np.empty_like(by_current), np.empty_like(by_current)
    for step in range(steps - 1, -1, -1):
        for sample in range(samples):
            for n in range(count):
                by_output[sample, n] = by_sent[step, sample, n]
        for loop, delay in enumerate(loop_delays):
            if step + delay < steps:
                by_output += np.dot(by_sums[step + delay], loop_weights[loop], echo)
        for sample in range(samples):
            before_reset, direct, later = potentials[step, sample], by_output[sample], by_potential[sample]
            if fires:
                for n in range(count):
                    spread = _ONE + np.float32(STEEPNESS) * abs(before_reset[n] - threshold[n]) * peak_slope[n]
                    direct[n] *= peak_slope[n] / (spread * spread)
            for n in range(count):
                v, kept = before_reset[n], reset_kept[n]
                total = direct[n] + later[n] * (kept if v > threshold[n] else _ONE)
                direct[n] = total if v > floor[n] else _ZERO
            for n in range(count):
                later[n] = _flushed(potential_kept[n] * direct[n])
                by_current[sample, n] = _flushed(direct[n] + current_kept[n] * by_current[sample, n])
            for n in range(count):
                by_sums[step, sample, n] = by_current[sample, n]
