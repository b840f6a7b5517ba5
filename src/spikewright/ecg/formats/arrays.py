"""Signals in named arrays, as NumPy and MATLAB files hold them."""

import re
from pathlib import Path

import numpy as np

from spikewright.ecg.formats.leads import Signal
from spikewright.ecg.formats.timing import TIME_NAME, rate_of_step
from spikewright.errors import SpikewrightError
from spikewright.files.arrays import stored_arrays
from spikewright.files.tables import seconds_in

MOST_LEADS = 16
_RATE_NAME = re.compile(r"(e[ck]g_?)?(f_?s|sr|s_?rate|s?freq\w*|fsample|rate|sampl\w*(rate|freq\w*))(_?e[ck]g|_?hz)?")
_LEAD_NAMES = ("labels", "label", "leads", "lead_names", "channels", "channel_names", "ch_names", "sig_name")


def numpy_signals(path: Path) -> list[Signal]:
    return array_signals({name: each.whole() for name, each in stored_arrays(path).items() if not each.dtype.hasobject})


def array_signals(variables: dict[str, np.ndarray]) -> list[Signal]:
    """Each vector, and each lead of a matrix either way round. Other variables may give the rate, names and units."""
    fields = {name.rpartition(".")[2].lower(): value.squeeze() for name, value in variables.items()}
    fs, signals = _rate(fields), []
    for name, value in variables.items():
        leads = np.atleast_2d(value.squeeze())
        leads = leads.T if leads.ndim == 2 and leads.shape[0] > leads.shape[1] > 0 else leads
        is_scalar = leads.size == 1 and len(variables) > 1
        if leads.dtype.kind not in "iuf" or leads.ndim > 2 or len(leads) > MOST_LEADS or is_scalar:
            continue
        own_names = [f"{name} {index}" if name and len(leads) > 1 else name for index in range(len(leads))]
        names, units = _texts(fields, _LEAD_NAMES, len(leads)), _texts(fields, ("units", "unit"), len(leads))
        for values, lead, unit in zip(leads, names or own_names, units or [""] * len(leads), strict=True):
            if not _is_time(lead, values):
                signals.append(Signal.of(values, lead, fs, unit))
    if not signals:
        found = ", ".join(f"{name} {value.shape}".strip() for name, value in list(variables.items())[:8]) or "none"
        raise SpikewrightError(f"it holds no recording of up to {MOST_LEADS} leads of numbers (its arrays: {found})")
    return signals


def _is_time(name: str, values: np.ndarray) -> bool:
    return bool(TIME_NAME.search(name.rpartition(".")[2]) and (values[1:] >= values[:-1]).all())


def _texts(fields: dict[str, np.ndarray], names: tuple[str, ...], count: int) -> list[str]:
    """From the first of these fields that has one text for each lead."""
    found = (fields[name] for name in names if name in fields)
    texts = next((each for each in found if each.dtype.kind == "U" and each.size == count), np.zeros(0))
    return [str(text).strip() for text in texts.ravel().tolist()]


def _rate(fields: dict[str, np.ndarray]) -> float | None:
    """From a variable such as `fs`, from BIOPAC's interval between samples, or from evenly spaced times."""
    numbers = {name: value for name, value in fields.items() if value.dtype.kind in "iuf" and value.size}
    scalars = {name: float(value) for name, value in numbers.items() if not value.ndim and 0 < value < np.inf}
    rates = {name: value for name, value in scalars.items() if _RATE_NAME.fullmatch(name)}
    if rates := {name: rate for name, rate in rates.items() if re.search("e[ck]g", name)} or rates:
        return rates.popitem()[1] if len(set(rates.values())) == 1 else None
    if "isi" in scalars:
        return rate_of_step(scalars["isi"], seconds_in(str(fields.get("isi_units", ""))))
    for name, times in numbers.items():
        if TIME_NAME.search(name) and times.ndim == 1 and np.isfinite(times).all():
            steps = np.diff(times.astype(float))
            if steps.min() > 0 and steps.max() < 1.6 * steps.mean() and not (steps == 1).all():
                return rate_of_step(float(steps.mean()), seconds_in(name))
    return None
