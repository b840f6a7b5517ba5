"""`ecg classify`."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from spikewright.cli.live_input import LiveInput
from spikewright.cli.output import BEAT_LEGEND, AsJson, Cluster, Report, Threads, checked_report, emit, for_each, table
from spikewright.errors import SpikewrightError, naming, warn
from spikewright.evaluation.wording import percent

if TYPE_CHECKING:
    from spikewright.ecg.formats.recordings import Recording
    from spikewright.ecg.learning import Learning
    from spikewright.ecg.monitor import Beat, Monitor
    from spikewright.ecg.summary import BeatLog

_STDIN, _STDIN_NAME = Path("-"), "stdin"
_SPANS_SHOWN, _SIGNALS_SHOWN = 10, 12
_LONG_UNREADABLE_SECONDS = 5

RhythmModel = Annotated[
    str | None, Option(help="The network for ventricular rhythms, asystole and noise.  [default: heart-rhythm]")
]
AfModel = Annotated[str | None, Option(help="The network for atrial fibrillation.  [default: heart-af]")]


def other_networks(rhythm_model: str | None, af_model: str | None) -> dict[str, Any]:
    """Those that were named, loaded, as keywords of `Monitor`."""
    from spikewright.models.loading import load_as
    from spikewright.models.spiking import SpikingNetwork

    named = {"rhythm_model": rhythm_model, "af_model": af_model}
    return {role: load_as(SpikingNetwork, name) for role, name in named.items() if name}


class _Labelled(NamedTuple):
    name: str
    source: dict[str, Any]  # which signal was taken, and why
    log: "BeatLog"
    page: str | None
    learning: "Learning | None" = None  # from the corrections


class _Teaching(NamedTuple):
    corrections: Path
    until: float | None  # seconds


def classify(
    files: Annotated[
        list[Path],
        Argument(help="WFDB, EDF, CSV, Kardia, MATLAB or NumPy files, or folders; - reads a sample a line from stdin."),
    ],
    fs: Annotated[float | None, Option(help="The sampling rate in hertz, for files that do not say it.")] = None,
    lead: Annotated[
        str | None, Option(help="A lead's name, or its number from 0.  [default: II, or one that reads better]")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for NAME.spk (WFDB annotations) and NAME_beats.csv.")] = None,
    model: Annotated[str, Option(help="A stored model, or a shipped one's name.")] = "heartbeat",
    rhythm_model: RhythmModel = None,
    af_model: AfModel = None,
    corrections: Annotated[
        Path | None, Option(help="Learn this person from WFDB annotations, or from an edited NAME_beats.csv.")
    ] = None,
    corrections_until: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Use only the corrections before this time.")
    ] = None,
    learning: Annotated[Path | None, Option(help="Start from what --save-learning kept of this person.")] = None,
    save_learning: Annotated[Path | None, Option(help="A file for what --corrections taught.")] = None,
    report: Report = None,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Find the episodes of a raw recording, and label its beats."""
    from spikewright.ecg.formats.beat_labels import require_unedited
    from spikewright.ecg.formats.recordings import recording_name, recordings_in
    from spikewright.ecg.learning import Learning
    from spikewright.ecg.networks import beat_network
    from spikewright.ecg.summary import NOTICE
    from spikewright.files.kinds import BEAT_ANNOTATIONS, BEAT_TABLE, LEARNING, PAGE
    from spikewright.files.outputs import check_outputs, write_output, write_outputs
    from spikewright.models.loading import load_network
    from spikewright.runtime.parallel import Workers

    networks: dict[str, Any] = {"model": load_network(model)} | other_networks(rhythm_model, af_model)
    written = set()
    models = [name for name in (model, rhythm_model, af_model) if name]
    files = [path for each in files for path in recordings_in(each)]
    report, workers = (
        checked_report(report, files, *models),
        Workers(1) if _STDIN in files else Workers(threads, cluster),
    )
    teaching = _checked_teaching(files, corrections, corrections_until, save_learning)
    if learning:
        networks["learning"] = Learning.load(learning, beat_network(networks["model"]).model)
    reads = [*files, *models, corrections, learning]
    if save_learning:
        check_outputs({save_learning: LEARNING}, reads, make_folders=save_learning.parent == out)
    if out is not None and out.exists() and not out.is_dir():
        raise SpikewrightError(f"--out must be a folder, and {out} is a file")
    if out is not None:
        names = {_STDIN_NAME if path == _STDIN else recording_name(path) for path in files}
        kinds = {".spk": BEAT_ANNOTATIONS, "_beats.csv": BEAT_TABLE}
        outputs = {out / f"{name}{ending}": kind for name in sorted(names) for ending, kind in kinds.items()}
        check_outputs(outputs, reads, make_folders=True)
        for name in sorted(names):
            require_unedited(out / f"{name}_beats.csv", out / f"{name}.spk")
    live = LiveInput() if _STDIN in files else None

    def show(path: Path, outcome: _Labelled) -> None:
        name, source, log, page, learned = outcome
        if out is not None:
            if name in written:
                raise SpikewrightError(f"{path} would replace the files just written for another {name}")
            annotations, rows = (BEAT_ANNOTATIONS, log.annotations()), (BEAT_TABLE, log.table())
            write_outputs({out / f"{name}.spk": annotations, out / f"{name}_beats.csv": rows}, make_folders=True)
            written.add(name)
        if report and page:
            write_output(report, PAGE, page.encode())
        if save_learning and learned:
            learned.save(save_learning)
        figures = {"path": str(path)} | log.summary() | source | {"notice": NOTICE}
        emit(figures, as_json, *_summary_text(figures))
        if live and live.status:
            raise Exit(live.status)

    work = partial(_label, networks, fs, lead, report is not None, as_json, live, teaching)
    for_each(files, workers.attempts(work, files, "Classifying"), show)


def _checked_teaching(
    files: list[Path], corrections: Path | None, until: float | None, save_learning: Path | None
) -> _Teaching | None:
    if corrections is None:
        if save_learning or until is not None:
            raise SpikewrightError(
                f"{'--save-learning' if save_learning else '--corrections-until'} needs --corrections"
            )
        return None
    if len(files) > 1 or _STDIN in files:
        raise SpikewrightError(
            "--corrections belong to one recording in a file. Keep what they teach with --save-learning, "
            "and give that to other recordings or to standard input with --learning"
        )
    return _Teaching(corrections, until)


def _label(
    networks: dict[str, Any],
    fs: float | None,
    lead: str | None,
    wants_page: bool,
    as_json: bool,
    live: LiveInput | None,
    teaching: _Teaching | None,
    path: Path,
) -> _Labelled:
    from spikewright.ecg.formats.recordings import Recording, open_leads, open_recording
    from spikewright.ecg.formats.stream import stream_samples

    def opened() -> list[Recording]:
        return [open_recording(path, fs, lead)] if lead else open_leads(path, fs)

    if teaching:
        return _label_corrected(path, opened, networks, teaching, wants_page)
    if live is None or path != _STDIN:
        leads, watch = opened(), None
    elif fs is None:
        raise SpikewrightError("standard input needs its sampling rate: give it with --fs")
    else:
        leads, watch = (
            [Recording(_STDIN_NAME, fs, "0", stream_samples(live), signals=["0"])],
            _LivePrinter(live, as_json),
        )
    try:
        with naming(Path("standard input") if path == _STDIN else path):
            return _label_leads(leads, networks, watch, wants_page)
    except SpikewrightError:
        if live and live.status > 1:  # It was stopped before its first sample.
            raise Exit(live.status) from None
        raise


def _label_corrected(
    path: Path, opened: "Callable[[], list[Recording]]", networks: dict[str, Any], teaching: _Teaching, wants_page: bool
) -> _Labelled:
    """Reads the recording three times: to see what the file corrects, to learn that, and to label it anew."""
    from spikewright.ecg.corrections import Corrections
    from spikewright.ecg.formats.beat_labels import read_beat_labels
    from spikewright.ecg.summary import label_best_lead, label_recording

    leads = opened()
    given = read_beat_labels(teaching.corrections, leads[0].fs or 0)
    is_untaught = given.is_monitors and given.monitor_labels is None  # the run that wrote the file
    as_before = networks | {"learning": None} if is_untaught else networks
    with naming(path):
        best, log = label_best_lead(leads, lambda lead: label_recording(_with_progress(lead), **as_before))
        index = next(index for index, each in enumerate(leads) if each.chunks is best.chunks)
        corrections = Corrections.of(teaching.corrections, given, log, teaching.until)
        learning = corrections.learned(_with_progress(opened()[index]), networks["model"], networks.get("learning"))
        again = [replace(best, chunks=opened()[index].chunks)]
        outcome = _label_leads(again, networks | {"learning": learning}, None, wants_page, corrections.applied)
    source = outcome.source | {"corrections": int(corrections.is_taught.sum())}
    return outcome._replace(source=source, learning=learning)


def _with_progress(recording: "Recording") -> "Recording":
    from spikewright.runtime.progress import progress

    return replace(recording, chunks=iter(progress(recording.chunks, f"Reading {recording.name}")))


def _label_leads(
    leads: "list[Recording]",
    networks: dict[str, Any],
    watch: Any,
    wants_page: bool,
    correct: "Callable[[BeatLog], BeatLog] | None" = None,
) -> _Labelled:
    from spikewright.ecg.summary import label_best_lead, label_recording

    def label(recording: "Recording") -> "BeatLog":
        recording = recording if watch else _with_progress(recording)
        recording, signal = files.enter_context(keeping_signal(recording)) if wants_page else (recording, None)
        log = label_recording(recording, watch=watch, **networks)
        if networks.get("learning"):
            from spikewright.ecg.corrections import TaughtLog

            log = (correct or TaughtLog.after)(log)
        signals[log] = signal
        return log

    if wants_page:
        from spikewright.report.ecg import ecg_page, keeping_signal
    signals: dict[BeatLog, Any] = {}  # Not by the lead's name, which several may share.
    with ExitStack() as files:
        best, log = label_best_lead(leads, label)
        page = ecg_page(signals[log](), log, f"{best.name} (lead {best.lead})") if wants_page else None
    return _Labelled(
        best.name, {"lead": best.lead, "lead_reason": best.lead_reason, "signals": best.signals}, log, page
    )


class _LivePrinter:
    def __init__(self, live: LiveInput, as_json: bool) -> None:
        self._live, self._as_json, self._noted_start = live, as_json, -1

    def __call__(self, monitor: "Monitor", beats: "list[Beat]") -> None:
        from spikewright.ecg.live.episodes import KINDS
        from spikewright.runtime.progress import note

        fs = monitor.fs
        lines: list[tuple[int, Any, str]] = [(beat.sample, beat, beat.label) for beat in beats]
        lines += [
            (span.start, span, f"unreadable ({span.reason}) to {span.end / fs:.3f} s") for span in monitor.unreadable
        ]
        for episode in monitor.episodes:
            ending = "begins" if episode.end is None else f"ended at {episode.end / fs:.3f} s"
            lines.append((episode.start, episode, f"{episode.kind}: {KINDS[episode.kind]} {ending}"))
        try:
            for sample, item, text in sorted(lines, key=lambda line: line[0]):
                emit(item._asdict() | {"time_s": sample / fs}, self._as_json, f"{sample / fs:10.3f} s  {text}")
        except OSError as error:
            self._live.end_with_output()
            if not isinstance(error, BrokenPipeError):  # A reader that has gone needs no word; a full disk does.
                warn(f"standard output broke off: {error.strerror}")
        span = monitor.unreadable_now
        if span and span.start != self._noted_start and span.end - span.start > _LONG_UNREADABLE_SECONDS * fs:
            self._noted_start = span.start
            with suppress(OSError):  # A remark that cannot be made must not cost the recording.
                note(f"The signal has been unreadable ({span.reason}) since {span.start / fs:.1f} s.")


def _episodes_text(figures: dict[str, Any]) -> str:
    from spikewright.ecg.live.episodes import KINDS
    from spikewright.ecg.summary import clock

    firsts = {each["kind"]: each["start_s"] for each in reversed(figures["episodes"])}
    rows = [
        (KINDS[kind], f"{each['count']:,}", f"{each['total_s']:,.1f}", f"{each['longest_s']:,.1f}", clock(firsts[kind]))
        for kind, each in figures["episode_totals"].items()
    ]
    return table([("Episodes", "Count", "Total (s)", "Longest (s)", "First at"), *rows]) if rows else "No episodes."


def _summary_text(figures: dict[str, Any]) -> list[str]:
    from spikewright.ecg.summary import doubts, heart_facts

    counts, spans = figures["counts"], figures["unreadable"]
    lines = [f"{figures['path']}: {figures['duration_s']:,.1f} s of lead {figures['lead']} at {figures['fs']:g} Hz"]
    if len(signals := figures["signals"]) > 1:
        others = ", ".join(signals[:_SIGNALS_SHOWN]) + ", ..." * (len(signals) > _SIGNALS_SHOWN)
        lines.append(f"Of {len(signals)} signals ({others}), this one was taken as {figures['lead_reason']}.")
    if "corrections" in figures:
        lines.append(f"Beats taught: {figures['corrections']:,}. They keep their given labels.")
    lines += doubts(figures)
    lines += [_episodes_text(figures)] * bool(figures["beats"] or figures["episodes"])
    if figures["beats"]:
        lines += [
            table([("Beats", *counts), (f"{figures['beats']:,}", *(f"{count:,}" for count in counts.values()))]),
            BEAT_LEGEND,
            f"Ectopic burden: S {percent(figures['s_burden'])}, V {percent(figures['v_burden'])}",
            *(f"{title}: {value}" for title, value in heart_facts(figures)),
        ]
    else:
        lines.append("No beats were found.")
    lines.append(f"Unreadable: {figures['unreadable_s']:,.1f} s" + f" in {len(spans):,} spans" * (len(spans) > 1))
    lines += [f"  {span['start_s']:,.1f} to {span['end_s']:,.1f} s: {span['reason']}" for span in spans[:_SPANS_SHOWN]]
    lines += [f"  and {len(spans) - _SPANS_SHOWN:,} more; --json lists all"] * (len(spans) > _SPANS_SHOWN)
    return ["\n".join([*lines, figures["notice"]])]
