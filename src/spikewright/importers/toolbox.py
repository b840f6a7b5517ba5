"""SNN-Toolbox's INI files. Values are read as text and numbers; none is evaluated."""

import configparser
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, naming
from spikewright.files.samples import read_samples

_RESETS = {"reset by subtraction": "soft", "reset to zero": "hard"}
_DATA_FILES = ("x_test.npz", "y_test.npz", "x_norm.npz")
_CODES = {"temporal_mean_rate": "rate", "temporal_pattern": "radix"}
_CODES |= dict.fromkeys(("ttfs", "ttfs_dyn_thresh", "ttfs_corrective"), "first-spike")
_MOST_STAND_INS = 1000


@dataclass(frozen=True, eq=False)
class ToolboxJob:
    model: Path
    inputs: list[Path]  # the files that the config leads to
    output_name: str
    calibration: np.ndarray
    test: tuple[np.ndarray, np.ndarray] | None
    options: dict[str, Any]  # for `convert`
    ignored: list[str]  # as section.key
    notes: list[str]


def is_config(path: Path) -> bool:
    """Whether the file is text with a [paths] section, whatever it is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return b"\0" not in start and b"[paths]" in start.lower()


class _Settings:
    """Remembers which settings were asked for, so that the others can be named as ignored."""

    def __init__(self, path: Path) -> None:
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
        parser.read_string(path.read_text("utf-8-sig", "replace"), path.name)
        self.unused = {f"{name.lower()}.{key}": value.strip() for name in parser for key, value in parser[name].items()}

    def take(self, key: str, default: str = "") -> str:
        return self.unused.pop(key, "") or default

    def number(self, key: str) -> float | None:
        text = self.take(key)
        try:
            value = float(text or 1)
        except ValueError:
            value = np.nan
        if not 0 < value < np.inf:
            raise SpikewrightError(f"{key} must be a number above zero, not {text!r}")
        return value if text else None

    def require(self, key: str, only: str) -> None:
        if (value := self.take(key, only)).lower() != only:
            raise SpikewrightError(
                f"{key} is {value}, and only {only} can be read; give the model and --calibration instead"
            )


def read_job(path: Path, code: str | None = None) -> ToolboxJob:
    """`code` overrides the file's."""
    with naming(path):
        try:
            settings = _Settings(path)
        except configparser.Error as error:
            raise SpikewrightError(f"it is no valid INI file: {error}") from error
        settings.require("input.model_lib", "keras")
        settings.require("input.dataset_format", "npz")
        folder = path.parent / settings.take("paths.path_wd")
        data = folder / settings.take("paths.dataset_path").replace("%(path_wd)s", str(folder.resolve()))
        name = settings.take("paths.filename_ann")
        model = next((each for suffix in (".h5", ".keras", "") if (each := folder / f"{name}{suffix}").is_file()), None)
        if model is None:
            raise SpikewrightError(f"paths.filename_ann is {name!r}, but there is no {folder / name}.h5")

        options = _options(settings, code)
        tested = settings.number("simulation.num_to_test")
        calibration, test, notes = _data(data, None if tested is None else max(int(tested), 1))
        output = f"{Path(settings.take('paths.filename_snn', f'{name}_spiking')).name}.safetensors"
        inputs = [model, *(data / name for name in _DATA_FILES)]
        return ToolboxJob(model, inputs, output, calibration, test, options, sorted(settings.unused), notes)


def _options(settings: _Settings, code: str | None) -> dict[str, Any]:
    """For `convert`. The settings of the rate code mean nothing to the others."""
    if name := settings.take("conversion.spike_code"):
        if name.lower() not in _CODES:
            raise SpikewrightError(f"conversion.spike_code is {name!r}, which is none of {', '.join(_CODES)}")
        code = code or _CODES[name.lower()]
    options: dict[str, Any] = {"code": code} if code else {}
    if code not in (None, "rate"):
        return options
    duration, step = settings.number("simulation.duration"), settings.number("simulation.dt")
    if duration:
        options["timesteps"] = round(duration / (step or 1))
    if percentile := settings.number("normalization.percentile"):
        options |= {"percentile": percentile, "normalise": "layer"}
    if reset := settings.take("cell.reset"):
        if reset.lower() not in _RESETS:
            raise SpikewrightError(f"cell.reset is {reset!r}; only reset by subtraction and to zero exist here")
        options["reset"] = _RESETS[reset.lower()]
    return options


def _data(folder: Path, tested: int | None) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray] | None, list[str]]:
    x, y, norm = (read_samples(path)[0] if (path := folder / name).exists() else None for name in _DATA_FILES)
    test = None if x is None or y is None else (x[:tested], y[:tested])
    if norm is not None:
        return norm, test, []
    if x is None:
        raise SpikewrightError(f"{folder} holds neither x_norm.npz nor x_test.npz")
    spare = x[tested or len(x) :][:_MOST_STAND_INS]
    if len(spare) >= 100:
        return (
            spare,
            test,
            [f"There is no x_norm.npz: calibrating on {len(spare):,} samples of x_test.npz that are not scored."],
        )
    return x[:_MOST_STAND_INS], test, ["There is no x_norm.npz: calibrating on x_test.npz, so the score may flatter."]
