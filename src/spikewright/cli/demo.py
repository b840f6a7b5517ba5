"""`demo`."""

from spikewright.cli.output import BEAT_LEGEND, AsJson, emit, energy_text, table
from spikewright.evaluation.wording import percent


def demo(as_json: AsJson = False) -> None:
    """Convert a heartbeat classifier and run it on a real ECG, then read digits from events. Needs no download."""
    from spikewright.ecg.demo import run_demo
    from spikewright.events import demo as event_demo

    figures, camera = run_demo(), event_demo.run_demo()
    counts = figures["counts"]
    emit(
        figures | {"event_camera": camera},
        as_json,
        f"Converted the thesis's float CNN in {figures['conversion_s']:.2f} s, to {figures['timesteps']} steps of "
        f"binary neurons,\nand ran it on {figures['beats']} beats found in five minutes of MIT-BIH record 208.",
        table([("Beats", *counts), ("Spiking", *counts.values()), ("Float", *figures["ann_counts"].values())])
        + f"\n{BEAT_LEGEND}",
        f"Agreement with the float network: {percent(figures['agreement'])}\n"
        f"Time a beat (measured, one beat a call): {figures['microseconds']:.0f} microseconds\n"
        + energy_text(figures, "beat"),
        "This record was part of the network's training data: the demo shows conversion, not accuracy.",
        f"Drew ten digits, simulated an event camera looking at each, and streamed the {camera['events']:,} events\n"
        "through a spiking graph network with a prediction after every one.",
        table([("Drawn", *camera["digits"]), ("Read", *(label or "none" for label in camera["labels"]))]),
        f"Time an event (measured): {camera['microseconds']:.1f} microseconds\n"
        f"Energy an event (estimated from {camera['operations']:,.0f} operations): {camera['energy_nj']:.1f} nJ",
    )
