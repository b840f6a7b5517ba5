"""From files of pictures to files of simulated events."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from spikewright.errors import SpikewrightError, require_count
from spikewright.events.arrays import EVENT
from spikewright.events.simulate import SIMULATED_SUFFIX, brightness, from_frames, from_image
from spikewright.files.folders import children
from spikewright.files.kinds import SIMULATED_EVENTS
from spikewright.files.outputs import check_outputs, write_output
from spikewright.files.samples import read_samples
from spikewright.network.event_graph import LARGEST_SENSOR
from spikewright.runtime.progress import progress

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm")


def read_images(source: Path) -> Iterator[tuple[Path, np.ndarray]]:
    """Each image with a relative name, from a picture, a folder tree of them, or an array (images, height, width).

    The labels of a .npz become class folders.
    """
    if source.is_dir():
        for child in children(source):
            if child.is_dir() or child.suffix.lower() in _PICTURES:
                for name, image in read_images(child):
                    yield child.name / name if child.is_dir() else name, image
    elif source.suffix.lower() in (".npy", ".npz"):
        x, y = read_samples(source)
        if y is not None and (y.size != len(x) or y.dtype.kind not in "iu"):
            raise SpikewrightError(f"{source} must have one class number for each image")
        x = x[None] if x.ndim == 2 else np.moveaxis(x, 1, 3) if x.ndim == 4 and x.shape[3] > 4 else x
        for index, image in enumerate(np.atleast_1d(x)):
            yield Path("" if y is None else str(y.flat[index]), f"{index:05}"), image
    else:
        try:
            with Image.open(source) as picture:
                upright = ImageOps.exif_transpose(picture)
                yield Path(source.stem), np.asarray(upright if upright.mode == "I;16" else upright.convert("L"))
        except (OSError, Image.DecompressionBombError) as error:
            raise SpikewrightError(f"cannot read {source} as a picture: {error}") from error


def fitted(image: np.ndarray, sensor: tuple[int, int]) -> np.ndarray:
    """Brightness centred on a sensor: shrunk if it is larger, its edges continued if it is smaller."""
    picture = Image.fromarray(image)
    picture.thumbnail(sensor, Image.Resampling.BOX)
    spare = np.subtract(sensor, picture.size)[::-1]
    return np.pad(np.asarray(picture).clip(0, 1), np.column_stack([spare // 2, spare - spare // 2]), mode="edge")


def simulate_files(
    source: Path,
    output: Path,
    sensor: tuple[int, int] | None,
    *,
    fps: float | None,
    contrast: float,
    amplitude: float,
    duration: int,
) -> dict[Path, int]:
    """Write a recording for each image or, given `fps`, one for them all. Returns each file's event count."""
    for side in sensor or ():
        require_count("each side of the sensor", side, LARGEST_SENSOR)
    # A first pass finds bad images and clashing names before anything is written.
    names = [name for name, image in read_images(source) if brightness(image).size]
    if not names:
        raise SpikewrightError(f"{source} holds no pictures ({', '.join(_PICTURES)})")
    paths = [output / f"{name}{SIMULATED_SUFFIX}" for name in (names if fps is None else [source.resolve().stem])]
    for path, uses in Counter(paths).items():
        if path.exists() or uses > 1:
            raise SpikewrightError(f"{path} {'exists already' if uses == 1 else 'would come from two pictures'}")
    check_outputs(dict.fromkeys(paths, SIMULATED_EVENTS), [source], make_folders=True)
    images = (image if sensor is None else fitted(brightness(image), sensor) for _, image in read_images(source))
    frames = progress(images, "Simulating", len(names))
    if fps is None:
        recordings: Iterable[np.ndarray] = (from_image(image, amplitude, duration, contrast) for image in frames)
    else:
        recordings = [from_frames(frames, fps, contrast)]
    written = {}
    for path, events in zip(paths, recordings, strict=True):
        content = io.BytesIO()
        np.save(content, events.astype(EVENT.descr[:4]))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_output(path, SIMULATED_EVENTS, content.getvalue())
        written[path] = len(events)
    return written
