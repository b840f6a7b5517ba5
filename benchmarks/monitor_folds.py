"""The monitor on people it was not trained on: three-fold cross-validation by record. DS2 takes no part."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.ecg.episode_scores import SCORED, compare_episodes, episode_figures
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.formats.rhythm_marks import read_rhythms
from spikewright.ecg.matching import match
from spikewright.ecg.patients import DS2, PatientScores, find_records, score_patients
from spikewright.runtime.parallel import Workers

FOLDS = 3
SCORED_SETS = ("mitdb", "svdb", "vfdb", "cinc2017")
ROLES = {"beats": "model", "rhythm": "rhythm_model", "af": "af_model"}


def fold_networks(headers, fold_of, folder):
    """Each fold's keywords for `Monitor`. Networks that the folder holds already are not trained again."""
    paths = [{name: folder / f"{name}{fold}.safetensors" for name in ROLES} for fold in range(FOLDS)]
    if missing := [(fold, name) for fold in range(FOLDS) for name in ROLES if not paths[fold][name].exists()]:
        from spikewright.ecg.training.inter_patient import DESIGNS, learn
        from spikewright.ecg.training.lessons import make_lessons
        from spikewright.ecg.training.scenes import read_sources

        lessons = make_lessons(read_sources(headers), np.random.default_rng(0))
        for fold, name in missing:
            held_out = {each for people in lessons[name].people for each in people if fold_of(each) == fold}
            learn(lessons[name].without(held_out), DESIGNS[name]).save(paths[fold][name])
    return [{ROLES[name]: sw.load(path) for name, path in each.items()} for each in paths]


def shares(figures):
    return ", ".join(f"{key} {value:.4g}" for key, value in figures.items() if isinstance(value, int | float))


def print_scores(name, figures):
    print(f"{name}: {shares(figures)}")
    for title, each in [*figures.get("classes", {}).items(), ("labels", figures.get("labelled_recordings", {}))]:
        print(*[f"  {title}: {shares(each)}"] * bool(each), end="\n" * bool(each))
    for kind, each in figures["episodes"].items():
        print(f"  {kind}: {shares(each['by_duration'])}; {shares(each['by_count'])}")


def alarms(headers, networks_of, lead):
    """Episodes on one lead of vfdb, pushed a fifth of a second at a time, and how late the lasting ones show."""
    counts, delays = [], {"ventricular": [], "asystole": []}
    for header in headers:
        record, shown = read_record(header), {}
        rhythms, step = read_rhythms(header.with_suffix(".atr"), record.fs), round(record.fs / 5)
        monitor = sw.ecg.Monitor(record.fs, **networks_of(header.stem))
        for start in range(0, len(record.signals), step):
            monitor.push(record.signals[start : start + step, lead])
            for episode in monitor.episodes[len(shown) :]:
                shown[len(shown)] = episode.kind, monitor.sample_count
        monitor.flush()
        counts.append(compare_episodes(record, rhythms, sw.ecg.BeatLog.of(monitor, [])))
        for name, least in (("ventricular", 10), ("asystole", 5)):
            kinds, marks = SCORED[name]
            for start, end in rhythms.spans(marks, len(record.signals)):
                times = [
                    time
                    for (kind, time), episode in zip(shown.values(), monitor.episodes, strict=False)
                    if kind in kinds and episode.start < end and episode.end > start
                ]
                if end - start >= least * record.fs:
                    delays[name].append(round(max(min(times, default=np.inf) - start, 0) / record.fs, 1))
    print_scores(f"vfdb, lead {lead}", {"episodes": {name: episode_figures(counts)[name] for name in delays}})
    for name, each in delays.items():
        print(f"  seconds until {name} shows:", *sorted(each))


def motion(header, networks):
    """Each stretch of noise is scored by the networks that never heard it."""
    record, false = read_record(header), 0
    for fold, each in enumerate(networks):
        monitor = sw.ecg.Monitor(record.fs, **each)
        found = np.array([beat.sample for beat in monitor.push(record.signal) + monitor.flush() if beat.label == "V"])
        is_false = match(record.peaks[record.labels == 2], found, 0.15 * record.fs) < 0
        false += (is_false & (np.maximum(found / record.fs // 240 - 1, 0) % FOLDS == fold)).sum()
    print(f"{header.stem}: {false} false V beats")


def main(data, folder):
    sets = {name: [each for each in find_records([data / name]) if each.stem not in DS2] for name in SCORED_SETS}
    folds = {header.stem: index % FOLDS for each in sets.values() for index, header in enumerate(each)}

    def fold_of(person):
        return int(person.partition("/")[2] or folds.get(person, 0)) % FOLDS

    others = find_records([data / "nstdb", data / "not-ecg"])
    networks = fold_networks([header for each in (*sets.values(), others) for header in each], fold_of, folder)
    for lead in (0, 1):
        alarms(sets["vfdb"], lambda name: networks[fold_of(name)], lead)
    for name in ("mitdb", "svdb", "cinc2017"):
        records = {}
        for fold, each in enumerate(networks):
            held_out = [header for header in sets[name] if fold_of(header.stem) == fold]
            records |= score_patients(headers=held_out, workers=Workers(1), **each).records
        print_scores(name, PatientScores(records, []).as_dict())
    motion(data / "nstdb/118e06.hea", networks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mitdb, svdb, vfdb, cinc2017, nstdb and not-ecg")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the folds' networks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.data, arguments.keep or Path(temporary))
