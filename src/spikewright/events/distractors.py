"""Simulated things of no class, from which a model learns "none of these".

Each is a random drawing that moves in front of a simulated camera. Drawing, motion and camera all vary widely, so that
the only simple way to tell them from a class is to know what that class looks like.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from spikewright.events.augment import merged, noise, taken
from spikewright.events.simulate import from_levels
from spikewright.network.event_graph import LARGEST_SENSOR
from spikewright.training.draws import log_uniform

_OVERSAMPLING, _FRAMES = 2, 8


def distractor(sizes: tuple[int, int], duration: int, typical_events: int, rng: np.random.Generator) -> np.ndarray:
    """The events of one. `sizes` are the least and the most pixels along the longer side of the real objects."""
    side = min(log_uniform(rng, 0.8 * sizes[0], 1.3 * sizes[1]), LARGEST_SENSOR)
    size = np.maximum(side * rng.permutation([1, rng.uniform(0.6, 1)]), 8).astype(int)
    picture = _drawing(size * _OVERSAMPLING, rng)
    levels = np.log(np.array(_moving(picture, rng)) / 255 + 0.05)
    # The contrast threshold is set to give about this many events, within what cameras offer.
    change = np.abs(np.diff(levels, axis=0)).sum()
    wanted = typical_events * log_uniform(rng, 0.15, 4)
    span = duration * (1 if rng.random() < 0.8 else log_uniform(rng, 0.08, 1))
    # Real pixels differ in their threshold, and in how near it they start. That makes faint, slow edges grainy.
    thresholds = np.clip(change / wanted / 1.3, 0.04, 1.5) * rng.lognormal(0, rng.uniform(0, 0.3), levels.shape[1:])
    charge = rng.uniform(-1, 1, levels.shape[1:]) * (rng.random() < 0.85)
    events = from_levels(iter(levels / thresholds), min(_FRAMES * 1e6 / span, 1e6), charge)
    # They also miss events, more so of one polarity, and send them late.
    gains = (
        rng.uniform(rng.uniform(0.2, 1), 1, (2, size[1], size[0])) * rng.permutation([1, rng.beta(3, 1)])[:, None, None]
    )
    chances = gains[events["p"], events["y"], events["x"]] * min(2 * wanted / (len(events) + 1), 1)
    events = taken(events, rng.random(len(events)) < chances)
    events["t"] = np.minimum(events["t"] + rng.exponential(span * log_uniform(rng, 0.001, 0.06), len(events)), duration)
    density = min(log_uniform(rng, 0.002, 0.2), wanted / size.prod())
    return merged([events, noise(np.r_[0, 0, size], max(density, 2 / size.prod()), int(span), rng)])


def _drawing(size: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """One figure of a few strokes and shapes on a plain ground, or clutter that runs off the edges."""
    is_figure, is_upright = rng.random() < 0.45, rng.random() < 0.4
    ground, ink = rng.permutation([rng.integers(0, 90), rng.integers(130, 256)]).tolist()
    picture = Image.new("L", tuple(size), ground)
    if not is_figure and rng.random() < 0.4:
        texture = rng.normal(128, log_uniform(rng, 10, 70), rng.integers(2, 24, 2)).clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(texture).resize(picture.size, Image.Resampling(rng.choice([0, 3])))
    pen, kinds = ImageDraw.Draw(picture), rng.dirichlet([0.5, 0.4, 0.4])
    for _ in range(int(log_uniform(rng, 1, 7) if is_figure else log_uniform(rng, 2, 40))):
        centre = size * (rng.normal(0.5, 0.1, 2) if is_figure else rng.random(2))
        reach = size * (rng.uniform(0.15, 0.4, 2) if is_figure else np.exp(rng.uniform(-3.2, -0.5, 2)))
        grey = ink if is_figure and rng.random() < 0.7 else int(rng.integers(256))
        width = max(int(size.max() * log_uniform(rng, 0.01, 0.13 if is_figure else 0.06)), 1)
        fill, kind = grey if rng.random() < 0.6 else None, rng.choice(3, p=kinds)
        if kind == 0:
            pen.line((centre + reach * _stroke(rng)).ravel().tolist(), grey, width, "curve")
        elif kind == 1:
            pen.ellipse([*(centre - reach), *(centre + reach)], fill, grey, width)
        elif is_upright:
            pen.rectangle([*(centre - reach), *(centre + reach)], fill, grey, width)
        else:
            corners = centre + reach * rng.uniform(-1.3, 1.3, (rng.integers(3, 7), 2))
            pen.polygon(corners.ravel().tolist(), fill, grey)
    return picture.filter(ImageFilter.GaussianBlur(log_uniform(rng, 0.3, 5)))


def _stroke(rng: np.random.Generator) -> np.ndarray:
    """Points from about -1 to 1, along a straight line or a smooth curve."""
    count = rng.integers(2, 7)
    return np.polynomial.chebyshev.chebval(np.linspace(-1, 1, 24), rng.normal(0, 1.1 / np.sqrt(count), (count, 2))).T


def _moving(picture: Image.Image, rng: np.random.Generator) -> list[np.ndarray]:
    """Frames of the picture as it drifts, turns and nears, on a straight path or one that bends."""
    centre, travel = np.array(picture.size) / 2, _OVERSAMPLING * log_uniform(rng, 0.7, max(picture.size) / 6)
    heading = rng.choice([0, 0, 1, 2, 2, 3]) * np.pi / 2 + rng.normal(0, rng.choice([0.1, 2]))
    headings = heading + np.linspace(0, rng.choice([0, 0, 0, 1, 4]) * rng.normal(), _FRAMES + 1)
    path = np.cumsum([np.cos(headings), np.sin(headings)], axis=1).T * travel / _FRAMES
    spin, ground = complex(*rng.normal(0, 0.06, 2)) * (rng.random() < 0.5), picture.getpixel((0, 0))
    frames = []
    for place, share in zip(path - path.mean(axis=0), np.linspace(-0.5, 0.5, _FRAMES + 1), strict=True):
        turn = np.exp(spin * share)
        matrix = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
        affine = np.column_stack([matrix, centre + place - matrix @ centre]).ravel().tolist()
        frame = picture.transform(
            picture.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=ground
        )
        frames.append(np.asarray(frame.reduce(_OVERSAMPLING)))
    return frames
