"""Signals in the arrays of NumPy and MATLAB files."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    return _signals({name: each.whole() for name, each in stored_arrays(path).items() if not each.dtype.hasobject})


def matlab_signals(path: Path) -> list[Signal]:
    import h5py
    from scipy.io.matlab import MatReadError, loadmat

    try:
        if h5py.is_hdf5(path):  # version 7.3
            with h5py.File(path) as file:
                variables = _hdf5_variables(file)
        else:
            variables = dict(_flattened("", loadmat(path, simplify_cells=True)))
    except (MatReadError, ValueError, LookupError, TypeError, OSError, RuntimeError, MemoryError, zlib.error) as error:
        raise SpikewrightError(f"it is not a whole MATLAB file ({error})") from error
    return _signals(variables)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays within structs and cells, named as MATLAB would reach them."""
    if isinstance(value, dict):
        for field, inner in value.items():
            if not field.startswith("__"):
                yield from _flattened(f"{name}.{field}".lstrip("."), inner)
    elif isinstance(value, list) or (type(value) is np.ndarray and value.dtype.hasobject and value.ndim):
        if all(isinstance(cell, str) for cell in value):
            yield name, np.array(list(value), str)
        else:
            for number, cell in enumerate(value, 1):
                yield from _flattened(f"{name}{{{number}}}", cell)
    elif isinstance(value, np.ndarray | str | int | float):
        yield name, np.asarray(value)


def _hdf5_variables(file: Any) -> dict[str, np.ndarray]:
    variables = {}

    def keep(name: str, node: Any) -> None:
        is_numbers = hasattr(node, "dtype") and node.dtype.kind in "iuf" and node.attrs.get("MATLAB_class") != b"char"
        if is_numbers and not name.startswith("#"):
            variables[name.replace("/", ".")] = np.asarray(node[()])

    file.visititems(keep)
    return variables


def _signals(variables: dict[str, np.ndarray]) -> list[Signal]:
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
            signals.append(Signal.of(values, lead, fs, unit))
    if not signals:
        found = ", ".join(f"{name} {value.shape}".strip() for name, value in list(variables.items())[:8]) or "none"
        raise SpikewrightError(f"it holds no recording of up to {MOST_LEADS} leads of numbers (its arrays: {found})")
    return signals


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
