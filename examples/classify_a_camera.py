"""Label what a Prophesee camera sees, from the callback of OpenEB (or the Metavision SDK), which must be installed.

python classify_a_camera.py [RECORDING.raw]    # with no file, the first camera found; Ctrl-C stops it
"""

import sys
from contextlib import suppress

from metavision_hal import DeviceDiscovery

import spikewright as sw

EVERY = 100_000  # microseconds of the camera's time between labels

device = DeviceDiscovery.open_raw_file(sys.argv[1]) if sys.argv[1:] else DeviceDiscovery.open("")
geometry = device.get_i_geometry()
stream, due = sw.events.Stream("ncars", sensor=(geometry.get_width(), geometry.get_height())), None


def on_events(events):
    """OpenEB's arrays have the fields x, y, p and t, so the stream takes them as they are."""
    global due
    stream.push(events)
    if len(events):
        now = int(events["t"][-1])
        due = due or now + EVERY
        if now >= due:
            print(f"{now / 1e6:.3f} s  {stream.predict().label}", flush=True)
            due = now + EVERY


device.get_i_event_cd_decoder().add_event_buffer_callback(on_events)
decoder, raw = device.get_i_events_stream_decoder(), device.get_i_events_stream()
raw.start()
with suppress(KeyboardInterrupt):
    while raw.wait_next_buffer() > 0:
        if (words := raw.get_latest_raw_data()) is not None:
            decoder.decode(words)  # This calls `on_events`.
raw.stop()
print(f"At the end, after {stream.counts.events:,} events: {stream.predict().label}")
