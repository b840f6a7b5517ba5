"""Labelling the beats and rhythms of a raw ECG as it comes."""

import threading
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.learning import Learner, Learning
from spikewright.ecg.live.classes import AF_CLASSES, RHYTHM_CLASSES
from spikewright.ecg.live.decisions import decide
from spikewright.ecg.live.episodes import BEAT, DECISIONS, KINDS, NOTICE, NOTICES_A_FINDING, SPAN, STILL_OPEN
from spikewright.ecg.live.frontend import Found, FrontEnd, one_lead
from spikewright.ecg.live.state import FINDING, REASONS
from spikewright.ecg.networks import NO_LOGITS, Model, MonitorNetwork, beat_network
from spikewright.ecg.recent_beats import RecentBeats
from spikewright.ecg.spike_listener import SpikeListener
from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError, require_choice
from spikewright.models.loading import load_as, load_network
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork

_KINDS = tuple(KINDS)
_NOTHING = Found(np.zeros(0, FINDING), NO_LOGITS, NO_LOGITS)


class Beat(NamedTuple):
    """One heartbeat.

    Attributes:
        sample: The position of its peak, counted from the first sample that was pushed.
        label: "N", "S", "V", "F" or "Q".
        confidence: The chance that this is a beat with that label, from 0 to 1.
    """

    sample: int
    label: str
    confidence: float = 1.0


class Episode(NamedTuple):
    """A stretch of one rhythm.

    Attributes:
        kind: "vt", "af", "pause" and so on.
        start: The sample at which it began.
        end: The sample at which it ended, or None while it lasts.
    """

    kind: str
    start: int
    end: int | None


class Span(NamedTuple):
    """Samples from `start` up to `end` that cannot be read: "gap", "flat", "clipping", "noise" or "not-ecg"."""

    start: int
    end: int
    reason: str


@cache
def _shipped(name: str) -> SpikingNetwork:
    return load_as(SpikingNetwork, name)


class Monitor:
    """Samples of one lead in, labelled beats and episodes out. Research software: this is no medical device.

    A beat comes out once the next one has been found, from 1 to at most 2 seconds after its peak. Nothing depends on
    how the samples are cut into chunks. Several threads may share a monitor: each `push` is taken whole, one after
    the other.

    Args:
        fs: The sampling rate, from 100 to 8,000 Hz.
        model: The network that labels beats: a shipped name, a path, or a loaded one. With one like
            `heartbeat-spikes`, which only labels, `heartbeat` still finds the beats and the episodes.
        rhythm_model: The one that finds ventricular rhythms, standstill and noise, if not `heart-rhythm`.
        af_model: The one that finds atrial fibrillation, if not `heart-af`.
        learning: What a monitor with the same `model` was taught about this person: its `learning`, or the saved file.

    Attributes:
        episodes: Those so far, in the order in which they were recognised. One that lasts has no `end`, and is
            replaced in the list when it gets one. The caller may empty the list.
        unreadable: The spans that have ended so far, in order. They have no beats. The caller may empty the list.
    """

    def __init__(
        self,
        fs: float,
        model: Model = "heartbeat",
        *,
        rhythm_model: Model | None = None,
        af_model: Model | None = None,
        learning: Learning | str | Path | None = None,
    ) -> None:
        self._front = FrontEnd(fs)
        self.model = model = load_network(model)
        self._listener = SpikeListener(fs, model) if isinstance(model, SequenceNetwork) else None
        self._beats = beat_network(_shipped("heartbeat") if self._listener else model)
        self._rhythm = MonitorNetwork(rhythm_model or _shipped("heart-rhythm"), [RHYTHM_CLASSES], "heart-rhythm")
        self._af = MonitorNetwork(af_model or _shipped("heart-af"), [AF_CLASSES], "heart-af")
        self.fs = self._front.fs
        self.episodes: list[Episode] = []
        self.unreadable: list[Span] = []
        self._state = np.zeros(1, DECISIONS)
        self._recent = RecentBeats(self.fs)
        self._learner = None if learning is None else Learner(self._teachable(), learning)
        self._has_ended = False
        self.lock = threading.RLock()
        with announcing_compilation("the ECG monitor"):
            self._decided(_NOTHING)

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def sample_count(self) -> int:
        """The number of samples that have been pushed."""
        return self._front.sample_count

    @property
    def unreadable_now(self) -> Span | None:
        """The span that has not ended yet, as far as it has come. It may still turn out to be a rhythm."""
        with self.lock:
            state = self._state[0]
            if not state["span_end"]:
                return None
            start, end, reason = state["open_span"].tolist()
            return Span(min(start, self.sample_count), min(end, self.sample_count), REASONS[reason])

    def push(self, millivolts: Any) -> list[Beat]:
        """Take the next samples, and return the beats that are now settled.

        Args:
            millivolts: One number, or an array of shape (samples,). NaN marks a missing sample. Gain and offset do not
                matter, so a converter's own units will do.
        """
        samples, size = one_lead(millivolts), self._front.samples_a_call
        beats = []
        with self.lock:
            if self._has_ended:
                raise SpikewrightError("flush() ended this recording; make a new Monitor for the next")
            for start in range(0, len(samples), size):
                if self._listener:
                    self._listener.push(samples[start : start + size])
                if found := self._front.take(samples[start : start + size]):
                    beats += self._decided(found)
        return beats

    def flush(self) -> list[Beat]:
        """End the recording and its episodes, and return the beats that were waiting for what came after them."""
        with self.lock:
            if self._has_ended:
                return []
            self._has_ended = True
            if self._listener:
                self._listener.flush()
            found = self._front.take(np.zeros(0), is_last=True) or _NOTHING
            return self._decided(found, is_last=True)

    def teach(self, sample: float, label: str) -> None:
        """Give the right label of a beat that has come out, so that later beats like it get that label too.

        The beats of the five minutes before it that were not taught count as right, though with less weight.
        Teaching a beat again replaces its label.

        Args:
            sample: Within 150 ms of the beat, which must be one of the last 4,096.
            label: N, S, V, F or Q, or "artefact" for something that is no beat.
        """
        classes = self._teachable().model.class_names or ()
        require_choice("the label", label, classes)
        with self.lock:
            examples = self._recent.examples(sample, classes.index(label))
            self._learner = self._learner or Learner(self._teachable())
            self._learner.add(examples)

    @property
    def learning(self) -> Learning:
        """What has been taught so far, to `save` or to give to another monitor."""
        with self.lock:
            return (self._learner or Learner(self._teachable())).learning

    def _teachable(self) -> MonitorNetwork:
        """The network that labels beats, unless it is one that `beat_network` refuses."""
        return beat_network(self.model) if self._listener else self._beats

    def _decided(self, found: Found, is_last: bool = False) -> list[Beat]:
        af_logits = self._af.logits(found.features, found.is_irregular) if len(found.features) else NO_LOGITS
        logits = self._beats.logits(found.features), af_logits, self._rhythm.logits(found.windows)
        beats = np.empty(len(found.features), BEAT)
        notices = np.empty(NOTICES_A_FINDING * (len(found.findings) + 1), NOTICE)
        findings = self._learner.adjust(found, logits[0]) if self._learner else found.findings
        states = self._state, self._front.state
        beat_count, notice_count = decide(*states, findings, *logits, is_last, beats, notices)
        if len(found.features) or found is _NOTHING:  # With nothing, the kernel is loaded before live data comes.
            self._recent.remember(found, beats, beat_count)
        for what, code, start, end in notices[:notice_count].tolist():
            if what == SPAN:
                self.unreadable.append(Span(start, end, REASONS[code]))
            else:
                self._note(_KINDS[code], start, None if end == STILL_OPEN else end)
        if not beat_count:
            return []
        samples, labels, confidences = (beats[name][:beat_count].tolist() for name in ("sample", "label", "confidence"))
        if self._listener:
            labels, confidences = (each.tolist() for each in self._listener.labels(samples))
        fields = samples, map(CLASSES.__getitem__, labels), confidences
        # Beat's own constructor is Python code, which would take a twentieth of the monitor's time.
        return list(map(tuple.__new__, repeat(Beat), zip(*fields, strict=True)))

    def _note(self, kind: str, start: int, end: int | None) -> None:
        for index in reversed(range(0 if end is None else len(self.episodes))):
            if self.episodes[index] == (kind, start, None):
                self.episodes[index] = Episode(kind, start, end)
                return
        self.episodes.append(Episode(kind, start, end))
