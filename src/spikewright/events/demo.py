"""Digits drawn on the spot, seen by a simulated camera, and read by the shipped N-MNIST model."""

from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from spikewright.evaluation.costs import Operations
from spikewright.events.simulate import from_image
from spikewright.events.stream import Stream

_OVERSAMPLING = 4
_INK = 64


def draw_digit(digit: str, size: tuple[int, int]) -> np.ndarray:
    """Dark on light, which gives the polarities of N-MNIST's recordings, and 20 pixels high, as theirs are."""
    width, height = (side * _OVERSAMPLING for side in size)
    picture, font = Image.new("L", (width, height), 255), ImageFont.load_default(27 * _OVERSAMPLING)
    ImageDraw.Draw(picture).text((width / 2, height / 2), digit, _INK, font, "mm")
    return np.asarray(picture.reduce(_OVERSAMPLING))


def run_demo() -> dict[str, Any]:
    stream = Stream("nmnist")
    digits, labels, seconds, events, operations = stream.model.class_names, [], 0.0, 0, Operations()
    for digit in digits:
        clip = from_image(draw_digit(digit, (stream.sensor[0], stream.sensor[1])))
        stream.reset()
        start = perf_counter()
        for index in range(len(clip)):
            stream.push(clip[index : index + 1])
            label = stream.predict().label
        seconds += perf_counter() - start
        labels.append(label)
        events, operations = events + len(clip), sum(stream.operations.values(), operations)
    timing = {"events": events, "microseconds": seconds / events * 1e6}
    return {"simulated": True, "digits": digits, "labels": labels} | timing | (operations / events).as_dict()
