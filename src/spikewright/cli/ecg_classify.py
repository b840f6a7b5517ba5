"""`ecg classify`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from spikewright.cli.live_input import LiveInput
from spikewright.cli.output import AsJson, Cluster, Report, Threads, checked_report, emit, for_each, percent, table
from spikewright.errors import SpikewrightError, naming

if TYPE_CHECKING:
    from spikewright.ecg.summary import BeatLog

_STDIN, _STDIN_NAME = Path("-"), "stdin"
_SPANS_SHOWN, _SIGNALS_SHOWN = 10, 12


class _Labelled(NamedTuple):
    name: str
    source: dict[str, Any]  # which signal was taken, and why
    log: "BeatLog"
    page: str | None


def classify(
    files: Annotated[
        list[Path],
        Argument(help="WFDB, EDF, CSV, Kardia, MATLAB or NumPy files, or folders; - reads a sample a line from stdin."),
    ],
    fs: Annotated[float | None, Option(help="The sampling rate in hertz, for files that do not say it.")] = None,
    lead: Annotated[
        str | None, Option(help="A lead's name, or its number from 0.  [default: II, or another that is an ECG]")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for NAME.spk (WFDB annotations) and NAME_beats.csv.")] = None,
    model: Annotated[str, Option(help="A stored model, or a shipped one's name.")] = "heartbeat",
    report: Report = None,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Find and label the beats of a raw recording."""
    from spikewright.ecg.formats.recordings import recording_name, recordings_in
    from spikewright.ecg.summary import NOTICE
    from spikewright.files.kinds import BEAT_ANNOTATIONS, BEAT_TABLE, PAGE
    from spikewright.files.outputs import check_outputs, write_output
    from spikewright.models.loading import load_as
    from spikewright.models.spiking import SpikingNetwork
    from spikewright.runtime.parallel import Workers

    network, written = load_as(SpikingNetwork, model), set()
    files = [path for each in files for path in recordings_in(each)]
    report, workers = checked_report(report, files, model), Workers(1) if _STDIN in files else Workers(threads, cluster)
    if out is not None and out.exists() and not out.is_dir():
        raise SpikewrightError(f"--out must be a folder, and {out} is a file")
    if out is not None:
        names = {_STDIN_NAME if path == _STDIN else recording_name(path) for path in files}
        kinds = {".spk": BEAT_ANNOTATIONS, "_beats.csv": BEAT_TABLE}
        outputs = {out / f"{name}{ending}": kind for name in sorted(names) for ending, kind in kinds.items()}
        check_outputs(outputs, [*files, model], make_folders=True)
    live = LiveInput() if _STDIN in files else None

    def show(path: Path, outcome: _Labelled) -> None:
        name, source, log, page = outcome
        if out is not None:
            if name in written:
                raise SpikewrightError(f"{path} would replace the files just written for another {name}")
            out.mkdir(parents=True, exist_ok=True)
            log.write_annotations(out / f"{name}.spk")
            log.write_table(out / f"{name}_beats.csv")
            written.add(name)
        if report and page:
            write_output(report, PAGE, page.encode())
        figures = {"path": str(path)} | source | log.summary() | {"notice": NOTICE}
        emit(figures, as_json, *_summary_text(figures))
        if live and live.status:
            raise Exit(live.status)

    work = partial(_label, network, fs, lead, report is not None, as_json, live)
    for_each(files, workers.attempts(work, files, "Classifying"), show)


def _label(
    network: Any,
    fs: float | None,
    lead: str | None,
    wants_page: bool,
    as_json: bool,
    live: LiveInput | None,
    path: Path,
) -> _Labelled:
    from spikewright.ecg.formats.recordings import Recording, open_recording
    from spikewright.ecg.formats.stream import stream_samples
    from spikewright.ecg.summary import label_recording
    from spikewright.runtime.progress import progress

    if live is None or path != _STDIN:
        recording, watch = open_recording(path, fs, lead), None
        recording = replace(recording, chunks=iter(progress(recording.chunks, f"Reading {recording.name}")))
    elif fs is None:
        raise SpikewrightError("standard input needs its sampling rate: give it with --fs")
    else:
        recording = Recording(_STDIN_NAME, fs, "0", stream_samples(live), signals=["0"])
        watch = partial(_print_live, live, fs, as_json)
    source = {"lead": recording.lead, "lead_reason": recording.lead_reason, "signals": recording.signals}
    try:
        with naming(Path("standard input") if path == _STDIN else path):
            if not wants_page:
                return _Labelled(recording.name, source, label_recording(recording, network, watch), None)
            from spikewright.report.ecg import label_with_page

            return _Labelled(recording.name, source, *label_with_page(recording, network, watch))
    except SpikewrightError:
        if live and live.status > 1:  # It was stopped before its first sample.
            raise Exit(live.status) from None
        raise


def _print_live(live: LiveInput, fs: float, as_json: bool, beats: list[Any], spans: list[Any]) -> None:
    for item in sorted([*spans, *beats], key=lambda each: each[0]):
        text = getattr(item, "label", None) or f"unreadable ({item.reason}) to {item.end / fs:.3f} s"
        try:
            emit(item._asdict() | {"time_s": item[0] / fs}, as_json, f"{item[0] / fs:10.3f} s  {text}")
        except BrokenPipeError:
            live.end_with_output()


def _summary_text(figures: dict[str, Any]) -> list[str]:
    counts, spans, rate = figures["counts"], figures["unreadable"], figures["heart_rate_bpm"]
    lines = [f"{figures['path']}: {figures['duration_s']:,.1f} s of lead {figures['lead']} at {figures['fs']:g} Hz"]
    if len(signals := figures["signals"]) > 1:
        others = ", ".join(signals[:_SIGNALS_SHOWN]) + ", ..." * (len(signals) > _SIGNALS_SHOWN)
        lines.append(f"Of {len(signals)} signals ({others}), this one was taken as {figures['lead_reason']}.")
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
