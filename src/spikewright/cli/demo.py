"""`demo`."""

from spikewright.cli.output import AsJson, emit, energy_text, percent, table


def demo(as_json: AsJson = False) -> None:
    """Convert a heartbeat classifier and run it on five minutes of a real ECG. Needs no download."""
    from spikewright.ecg.demo import run_demo

    figures = run_demo()
    counts = figures["counts"]
    emit(
        figures,
        as_json,
        f"Converted the thesis's float CNN in {figures['conversion_s']:.2f} s, to {figures['timesteps']} steps of "
        f"binary neurons,\nand ran it on {figures['beats']} beats found in five minutes of MIT-BIH record 208.",
        table([("Beats", *counts), ("Spiking", *counts.values()), ("Float", *figures["ann_counts"].values())])
        + "\nN normal, S supraventricular, V ventricular, F fusion, Q paced or unknown",
        f"Agreement with the float network: {percent(figures['agreement'])}\n"
        f"Time a beat (measured, one beat a call): {figures['microseconds']:.0f} microseconds\n"
        + energy_text(figures, "beat"),
        "This record was part of the network's training data: the demo shows conversion, not accuracy.",
    )
