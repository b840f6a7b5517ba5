"""The monitor, taught each person's first five minutes and scored on the rest."""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
from monitor_folds import FOLDS, ROLES

import spikewright as sw
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.matching import LEARNING_SECONDS, MATCH_SECONDS, compare, match
from spikewright.ecg.patients import DS2, figures_of, find_records

PACED = {"102", "104", "107", "217"}


def lessons(record, beats):
    """For each way of teaching, the samples and labels that it gives."""
    partners = match(record.peaks, np.array([beat.sample for beat in beats]), MATCH_SECONDS * record.fs)
    known = [
        (beat, sw.ecg.CLASSES[record.labels[each]]) for beat, each in zip(beats, partners, strict=True) if each >= 0
    ]
    every = [(beat.sample, label) for beat, label in known]
    wrong = [(beat.sample, label) for beat, label in known if beat.label != label]
    sample, label = every[-1]
    slip = [(sample, "N" if label == "V" else "V")]
    return {
        "untaught": [],
        "every beat": every,
        "every beat, one wrongly": every + slip,
        "mistakes": wrong,
        "mistakes, one wrongly": wrong + slip,
    }


def confusions(record, networks):
    """For each way of teaching, the counts of `compare` after the first five minutes."""
    start, monitor = round(LEARNING_SECONDS * record.fs), sw.ecg.Monitor(record.fs, **networks)
    is_later, counts = record.peaks >= start, {}
    rest = replace(record, peaks=record.peaks[is_later], labels=record.labels[is_later])
    for way, pairs in lessons(record, monitor.push(record.signal[:start])).items():
        pupil = copy.deepcopy(monitor, {id(each): each for each in (monitor.model, *networks.values())})
        for sample, label in pairs:
            pupil.teach(sample, label)
        beats = [beat for beat in pupil.push(record.signal[start:]) + pupil.flush() if beat.sample >= start]
        log = sw.ecg.BeatLog.of(pupil, beats)
        counts[way] = compare(rest, log.samples, log.labels)
    return counts


def errors(counts):
    return int(counts.sum() - counts.trace())


def print_scores(title, records):
    print(f"{title}: {len(records)} records")
    for way in next(iter(records.values())):
        total = sum(each[way] for each in records.values())
        figures, untaught = figures_of(total), sum(errors(each["untaught"]) for each in records.values())
        losses = {
            name: (errors(each[way]) - errors(each["untaught"])) / each[way].sum() for name, each in records.items()
        }
        worst = max(losses, key=losses.get)
        classes = ", ".join(
            f"{name} {each['sensitivity'] or 0:.1%} / {each['predictivity'] or 0:.1%}"
            for name, each in figures["classes"].items()
            if name in "SVF"
        )
        print(
            f"  {way:24}{errors(total):6,} errors ({errors(total) / untaught:.2f}), accuracy {figures['accuracy']:.2%}, "
            f"{classes}; worst record {worst}, {100 * losses[worst]:+.2f} points"
        )
    changes = (f"{name} {errors(each['untaught'])}>{errors(each['every beat'])}" for name, each in records.items())
    print("  " + ", ".join(changes))


def cross_validate(data, folder):
    networks = [
        {role: sw.load(folder / f"{name}{fold}.safetensors") for name, role in ROLES.items()} for fold in range(FOLDS)
    ]
    for name in ("mitdb", "svdb"):
        headers = [each for each in find_records([data / name]) if each.stem not in DS2]
        records = {
            each.stem: confusions(read_record(each), networks[index % FOLDS]) for index, each in enumerate(headers)
        }
        print_scores(name, {name: each for name, each in records.items() if name not in PACED})
        if paced := {name: each for name, each in records.items() if name in PACED}:
            print_scores("paced", paced)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mitdb, and for --folds svdb")
    parser.add_argument(
        "--folds", type=Path, help="score other people than DS2, with what monitor_folds.py --keep kept"
    )
    arguments = parser.parse_args()
    if arguments.folds:
        cross_validate(arguments.data, arguments.folds)
    else:
        records = {name: read_record(arguments.data / f"mitdb/{name}.hea") for name in sorted(DS2)}
        print_scores("DS2", {name: confusions(record, {}) for name, record in records.items()})
