"""`ecg classify`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from spikewright.cli.output import AsJson, Cluster, Report, Threads, checked_report, emit, for_each, percent, table
from spikewright.errors import SpikewrightError, naming

if TYPE_CHECKING:
    from spikewright.ecg.summary import BeatLog

_STDIN = Path("-")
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
    report: Report = None,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Find and label the beats of a raw recording."""
    from spikewright.ecg.formats.recordings import recordings_in
    from spikewright.ecg.summary import NOTICE
    from spikewright.files.atomic import write_atomically
    from spikewright.models.loading import load_as
    from spikewright.models.spiking import SpikingNetwork
    from spikewright.runtime.parallel import Workers

    network, written = load_as(SpikingNetwork, model), set()
    files = [path for each in files for path in recordings_in(each)]
    report, workers = checked_report(report, files, model), Workers(1) if _STDIN in files else Workers(threads, cluster)
    if out is not None and out.exists() and not out.is_dir():
        raise SpikewrightError(f"--out must be a folder, and {out} is a file")

    def show(path: Path, outcome: tuple[str, str, "BeatLog", str | None]) -> None:
        name, lead, log, page = outcome
        if out is not None:
            if name in written:
                raise SpikewrightError(f"{path} would replace the files just written for another {name}")
            out.mkdir(parents=True, exist_ok=True)
            log.write_annotations(out / f"{name}.spk")
            log.write_table(out / f"{name}_beats.csv")
            written.add(name)
        if report and page:
            write_atomically(report, page.encode())
        figures = {"path": str(path), "lead": lead} | log.summary() | {"notice": NOTICE}
        emit(figures, as_json, *_summary_text(figures))

    work = partial(_label, network, fs, lead, report is not None, as_json)
    for_each(files, workers.attempts(work, files, "Classifying"), show)


def _label(
    network: Any, fs: float | None, lead: str | None, wants_page: bool, as_json: bool, path: Path
) -> tuple[str, str, "BeatLog", str | None]:
    """The recording's name and lead, its beats, and its report."""
    from spikewright.ecg.formats.recordings import Recording, open_recording, stream_samples
    from spikewright.ecg.summary import label_recording
    from spikewright.runtime.progress import progress

    if path != _STDIN:
        recording, watch = open_recording(path, fs, lead), None
        recording = replace(recording, chunks=iter(progress(recording.chunks, f"Reading {recording.name}")))
    elif fs is None:
        raise SpikewrightError("standard input needs its sampling rate: give it with --fs")
    else:
        recording, watch = (
            Recording("stdin", fs, "0", stream_samples(sys.stdin.buffer)),
            partial(_print_live, fs, as_json),
        )
    with naming(Path("standard input") if path == _STDIN else path):
        if not wants_page:
            return recording.name, recording.lead, label_recording(recording, network, watch), None
        from spikewright.report.ecg import label_with_page

        return recording.name, recording.lead, *label_with_page(recording, network, watch)


def _print_live(fs: float, as_json: bool, beats: list[Any], spans: list[Any]) -> None:
    for item in sorted([*spans, *beats], key=lambda each: each[0]):
        text = getattr(item, "label", None) or f"unreadable ({item.reason}) to {item.end / fs:.3f} s"
        emit(item._asdict() | {"time_s": item[0] / fs}, as_json, f"{item[0] / fs:10.3f} s  {text}")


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
    return ["\n".join([*lines, figures["notice"]])]
