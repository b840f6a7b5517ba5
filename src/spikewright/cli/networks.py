"""`convert` and `evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import spikewright as sw
from spikewright.cli.output import AsJson, Threads, checked_output, costs_text, emit, percent, scores_text


def convert(
    model: Annotated[str, Argument(help="A stored or shipped model, whose float network is converted anew.")],
    calibration: Annotated[Path, Option(help="Typical samples: a .npy file, or a .npz with x.")],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    timesteps: Annotated[int | None, Option(help="[default: the fewest that keep the answers]")] = None,
    neuron: Annotated[Literal["binary", "signed"] | None, Option(help="[default: the better one]")] = None,
    reset: Literal["soft", "hard"] = "soft",
    normalise: Annotated[Literal["channel", "layer"] | None, Option(help="What has a threshold of its own.")] = None,
    percentile: Annotated[
        float | None, Option(help="The activation that fires every step; 100 is the maximum.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert a float network into a spiking one."""
    from spikewright.files.samples import read_samples

    checked_output(output, "", model, calibration)
    x, _ = read_samples(calibration)
    snn = sw.convert(
        model, x, timesteps=timesteps, neuron=neuron, reset=reset, normalise=normalise, percentile=percentile
    )
    snn.save(output)
    check, kind = snn.provenance["conversion"], snn.circuit.neuron.kind
    emit(
        {"path": str(output), "timesteps": snn.timesteps, "neuron": kind, "reset": reset} | check,
        as_json,
        f"Wrote {output}: {kind} neurons, {reset} reset, {snn.timesteps} steps.\n"
        f"On {check['held_out'] or check['samples']:,} calibration samples it agrees with the float network on "
        f"{percent(check['agreement'])}, and its logits are within {check['logit_error']:.1%}.",
    )


def evaluate(
    snn: Annotated[str, Argument(help="A stored model, or a shipped one's name.")],
    data: Annotated[Path, Argument(help="A .npz file with samples x and labels y; or samples alone.")],
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a spiking network beside its float network, and count what each costs."""
    from spikewright.files.samples import read_samples

    figures = sw.evaluate(snn, *read_samples(data), threads=threads).as_dict()
    emit(figures, as_json, scores_text(figures), costs_text(figures))
