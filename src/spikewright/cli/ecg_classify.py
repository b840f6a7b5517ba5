"""`ecg classify`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spikewright.cli.output import AsJson, emit, for_each, percent, table
from spikewright.errors import SpikewrightError, naming

_NOTICE = "Research software, not a medical device."
_SPANS_SHOWN = 10


def classify(
    files: Annotated[
        list[Path],
        Argument(help="WFDB records, EDF, CSV or text, .npy, or folders of them; - reads a sample a line from stdin."),
    ],
    fs: Annotated[float | None, Option(help="The sampling rate in hertz, for files that do not say it.")] = None,
    lead: Annotated[
        str | None, Option(help="A lead's name, or its number from 0.  [default: II, or the first]")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for NAME.spk (WFDB annotations) and NAME_beats.csv.")] = None,
    model: Annotated[str, Option(help="A stored model, or a shipped one's name.")] = "heartbeat",
    as_json: AsJson = False,
) -> None:
    """Find and label the beats of a raw recording."""
    from spikewright.ecg.monitor import Monitor
    from spikewright.ecg.recordings import Recording, open_recording, recordings_in, stream_samples
    from spikewright.ecg.summary import BeatLog
    from spikewright.engine.loading import load_as
    from spikewright.engine.model import SpikingNetwork
    from spikewright.files.progress import progress

    network, written = load_as(SpikingNetwork, model), set()
    if out is not None and out.exists() and not out.is_dir():
        raise SpikewrightError(f"--out must be a folder, and {out} is a file")

    def label(path: Path) -> None:
        is_live = str(path) == "-"
        if is_live and fs is None:
            raise SpikewrightError("standard input needs its sampling rate: give it with --fs")
        recording = (
            Recording("stdin", fs, "0", stream_samples(sys.stdin.buffer)) if is_live else open_recording(path, fs, lead)
        )
        if out is not None and recording.name in written:
            raise SpikewrightError(f"{path} would replace the files just written for another {recording.name}")
        with naming(path):
            monitor = Monitor(recording.fs or 0, network)
        log, spans_shown = BeatLog(monitor), 0

        def take(beats: list[Any]) -> None:
            nonlocal spans_shown
            log.add(beats)
            if is_live:
                spans, spans_shown = monitor.unreadable[spans_shown:], len(monitor.unreadable)
                for item in sorted([*spans, *beats], key=lambda each: each[0]):
                    text = (
                        getattr(item, "label", None) or f"unreadable ({item.reason}) to {item.end / monitor.fs:.3f} s"
                    )
                    emit(
                        item._asdict() | {"time_s": item[0] / monitor.fs},
                        as_json,
                        f"{item[0] / monitor.fs:10.3f} s  {text}",
                    )

        for chunk in recording.chunks if is_live else progress(recording.chunks, f"Reading {recording.name}"):
            take(monitor.push(chunk))
        take(monitor.flush())
        if monitor.sample_count == 0:
            raise SpikewrightError(f"{'standard input' if is_live else path} holds no samples")
        figures = {"path": str(path), "lead": recording.lead} | log.summary() | {"notice": _NOTICE}
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            log.write_annotations(out / f"{recording.name}.spk")
            log.write_table(out / f"{recording.name}_beats.csv")
            written.add(recording.name)
        emit(figures, as_json, *_summary_text(figures))

    for_each([path for each in files for path in recordings_in(each)], label)


def _summary_text(figures: dict[str, Any]) -> list[str]:
    counts, spans, rate = figures["counts"], figures["unreadable"], figures["heart_rate_bpm"]
    lines = [f"{figures['path']}: {figures['duration_s']:,.1f} s of lead {figures['lead']} at {figures['fs']:g} Hz"]
    if figures["beats"]:
        lines += [
            table([("Beats", *counts), (f"{figures['beats']:,}", *(f"{count:,}" for count in counts.values()))]),
            "N normal, S supraventricular, V ventricular, F fusion, Q paced or unknown",
            f"Mean heart rate: {'unknown' if rate is None else f'{rate:.0f} a minute'}",
            f"Ectopic burden: S {percent(figures['s_burden'])}, V {percent(figures['v_burden'])}",
        ]
    else:
        lines.append("No beats were found.")
    lines.append(f"Unreadable: {figures['unreadable_s']:,.1f} s" + f" in {len(spans):,} spans" * (len(spans) > 1))
    lines += [f"  {span['start_s']:,.1f} to {span['end_s']:,.1f} s: {span['reason']}" for span in spans[:_SPANS_SHOWN]]
    lines += [f"  and {len(spans) - _SPANS_SHOWN:,} more; --json lists all"] * (len(spans) > _SPANS_SHOWN)
    return ["\n".join([*lines, _NOTICE])]
