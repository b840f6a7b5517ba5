import numpy as np
import pytest

import spikewright as sw


def test_an_event_comes_at_each_contrast_step_of_log_brightness():
    # With the dark level, pixel (1, 0) goes from 0.1 to 1.0 and back, and pixel (0, 1) by less than a step.
    frames = np.full((3, 2, 2), 0.05)
    frames[1, 0, 1], frames[1, 1, 0] = 0.95, 0.08
    events = sw.events.from_frames(frames[:2], fps=1000, contrast=0.5)
    assert events.tolist() == [(int(1000 * step * 0.5 / np.log(10)), 1, 0, 1) for step in (1, 2, 3, 4)]
    frames[2, 0, 1] = 0.04
    assert sw.events.from_frames(frames, fps=1000, contrast=0.5)["p"].tolist() == [1] * 4 + [0] * 4


def test_saccades_bring_the_image_back_and_a_flat_one_gives_nothing():
    image = np.zeros((30, 40), np.uint8)
    assert len(sw.events.from_image(image)) == 0
    image[10:20, 15:25] = 255
    events = sw.events.from_image(image)
    assert (np.diff(events["t"]) >= 0).all()
    assert np.histogram(events["t"], 3, (0, 300_000))[0].min() > 500
    balance = np.zeros(image.shape, int)
    np.add.at(balance, (events["y"], events["x"]), 2 * events["p"] - 1)
    assert np.abs(balance).max() <= 1


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((1, 4, 4)), "at least two frames"),
        (np.full((2, 4, 4), 200.0), "from 0 to 1"),
        (np.full((2, 4, 4), np.nan), "from 0 to 1"),
        ([np.zeros((4, 4)), np.zeros((4, 5))], "frame 1 has the shape"),
        (np.zeros((2, 4)), "an image must be"),
    ],
)
def test_bad_frames_are_named(frames, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.events.from_frames(frames, fps=30)
