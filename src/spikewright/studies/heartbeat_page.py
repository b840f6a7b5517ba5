"""The thesis's published figures, and the page that puts ours beside them."""

from typing import Any

import numpy as np

from spikewright.ecg.beats import BEAT_RATE, CLASSES
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.wording import percent
from spikewright.hardware.devices import THESIS_DEVICES
from spikewright.report.charts import bars, lines
from spikewright.report.network import confusion_matrix, score_curves
from spikewright.report.page import Page
from spikewright.studies.runs import Study, claim

PUBLISHED: dict[str, Any] = {
    # Accuracy and macro-F1 in percent; None where the thesis shows a figure only in a chart.
    "cnn": {"float": (98.2, 90.8), "soft": (95.8, 81.9), "hard": None},
    "mlp": {"float": (98.1, 90.3), "soft": (98.1, 90.2), "hard": (92.4, 73.8)},
    "cnn-dropout": {"float": (98.4, 90.8), "soft": (97.8, 87.9)},
    # Recall, precision and false-positive rate of the float network, then of the spiking one.
    "table_3": {
        "N": (99.6, 98.8, 5.78, 99.5, 98.3, 8.03),
        "S": (75.9, 89.0, 0.244, 70.0, 87.2, 0.267),
        "V": (94.6, 97.9, 0.147, 93.4, 96.2, 0.260),
        "F": (72.8, 83.7, 0.106, 59.9, 85.1, 0.0782),
        "Q": (98.3, 99.3, 0.0542, 96.6, 99.0, 0.0739),
    },
    "loihi": {
        "spiking_ms": 0.798,
        "management_ms": 3.464,
        "host_io_ms": 2.960,
        "neuron_mw": 38,
        "x86_mw": 20,
        "cores": 9,
    },
    "devices": [each.as_dict() for each in THESIS_DEVICES],
}
_VARIANTS = {"cnn": "Baseline", "cnn-zero-bias": "Zero bias", "cnn-dropout": "Dropout", "cnn-zero-bias-dropout": "Both"}
# Each figure's network and reset, and the steps that it shows.
_CURVES = {
    2: ("cnn", "soft", 80),
    3: ("cnn", "hard", 1024),
    4: ("mlp", "soft", 96),
    5: ("mlp", "hard", 1024),
    7: ("cnn-dropout", "soft", 80),
}


def _best(run: dict[str, Any], reset: str, steps: int) -> tuple[float, float]:
    """The thesis quotes the highest scores over a run's steps, on the test set."""
    return 100 * max(run[reset]["accuracy"][:steps]), 100 * max(run[reset]["macro_f1"][:steps])


def _pair(scores: Any) -> str:
    scores = (100 * scores["accuracy"], 100 * scores["macro_f1"]) if isinstance(scores, dict) else scores
    return "chart only" if scores is None else "{:.1f} / {:.1f}".format(*scores)


def claims(results: dict[str, Any]) -> list[dict[str, str]]:
    cnn, mlp, main = results["cnn"], results["mlp"], results["cnn-dropout"]
    chip, found = main["loihi_by_layer"], main["estimate"]
    gaps = {
        title: 100 * results[name]["float"]["macro_f1"] - _best(results[name], "soft", 80)[1]
        for name, title in _VARIANTS.items()
    }
    curve = 100 * np.array(cnn["soft"]["accuracy"][:80])
    resets = {
        name: (_best(run, "soft", steps), _best(run, "hard", 1024))
        for name, run, steps in (("CNN", cnn, 80), ("MLP", mlp, 96))
    }
    cpu, loihi, stick, tpu = (each.edp_ujs or 0 for each in THESIS_DEVICES)
    return [
        claim("The float CNN reaches 98.4% (to 0.2 points)", main["float"]["accuracy"] >= 0.982, _pair(main["float"])),
        claim(
            "On Loihi's arithmetic it keeps 97.8 / 87.9 at 64 steps",
            chip["accuracy"] >= 0.978 and chip["macro_f1"] >= 0.879,
            _pair(chip),
        ),
        claim(
            "Accuracy levels off from about 32 steps (within a point)",
            curve[31] > curve.max() - 1,
            f"{curve[31]:.1f}% at 32, at best {curve.max():.1f}%",
        ),
        claim(
            "The soft reset beats the hard one",
            all(soft[1] > hard[1] for soft, hard in resets.values()),
            "; ".join(f"{name} {_pair(soft)} against {_pair(hard)}" for name, (soft, hard) in resets.items()),
        ),
        claim(
            "The MLP converts almost exactly (macro-F1 to 0.5 points)",
            _best(mlp, "soft", 96)[1] > 100 * mlp["float"]["macro_f1"] - 0.5,
            f"{_pair(_best(mlp, 'soft', 96))} from {_pair(mlp['float'])}",
        ),
        claim(
            "The baseline CNN loses 8.9 points of macro-F1, and needs dropout or zero biases",
            gaps["Baseline"] > 3 and gaps["Baseline"] == max(gaps.values()),
            "points lost by 80 steps: " + ", ".join(f"{title.lower()} {gap:.1f}" for title, gap in gaps.items()),
        ),
        claim(
            "Spiking takes 0.798 ms on 9 cores",
            None,
            f"no chip; estimated {found['spiking_ms']:.3f} ms on {found['cores']} cores, with none for the input",
        ),
        claim(
            "Management and host I/O take 89% of the latency",
            None,
            "no chip; the estimate's constants are fitted to this",
        ),
        claim(
            "Loihi draws the least dynamic power, 58 mW",
            None,
            f"no devices; estimated {found['neuron_mw'] + found['x86_mw']:.0f} mW",
        ),
        claim(
            "Tables 5 and 6 give energy-delay ratios of 28, 1.5 and 110",
            [float(f"{ratio:.2g}") for ratio in (cpu / loihi, loihi / stick, loihi / tpu)] == [28, 1.5, 110],
            f"{cpu / loihi:.1f}, {loihi / stick:.2f} and {loihi / tpu:.0f}, from the published measurements",
        ),
    ]


def page(study: Study, results: dict[str, Any], examples: dict[str, np.ndarray]) -> Page:
    method = (
        f"Five networks were trained by the thesis's recipe and scored on {results['test_beats']:,} test beats. "
        "As in the thesis, the same patients are on both sides of the split. Pairs are accuracy / macro-F1 in percent."
    )
    made = study.page("Heartbeat classification on Loihi, reproduced", method, results["claims"])
    made.section("Steps and resets", "Measured, with thresholds by layer and 8-bit weights.")
    beats = {name: (np.arange(len(beat)) / BEAT_RATE, beat) for name, beat in examples.items() if len(beat)}
    made.figure("Figure 1: a beat of each class", lines("Time from the R peak (s)", "Amplitude (0 to 1)", beats))
    rows = []
    for number, (name, reset, steps) in _CURVES.items():
        run, title = (
            results[name],
            f"Figure {number}: {name.replace('-', ' with ').replace(name[:3], name[:3].upper())}, {reset} reset",
        )
        curves = (run[reset][score][:steps] for score in ("accuracy", "macro_f1"))
        made.figure(title, score_curves(*curves, run["float"]["accuracy"], run["float"]["macro_f1"]))  # type: ignore[call-arg]
        rows.append(
            (
                title,
                *map(_pair, (run["float"], PUBLISHED[name]["float"], _best(run, reset, steps), PUBLISHED[name][reset])),
            )
        )
    scores = {
        "Float": [100 * results[name]["float"]["macro_f1"] for name in _VARIANTS],
        "Spiking, best by 512": [_best(results[name], "soft", 512)[1] for name in _VARIANTS],
        "Spiking, published": [PUBLISHED[name]["soft"][1] if name in PUBLISHED else np.nan for name in _VARIANTS],
    }
    made.figure("Figure 6: biases and dropout", bars("Macro-F1 (%)", "CNN", list(_VARIANTS.values()), scores))
    made.table("The best scores of each curve", ("", "Float", "Published", "Spiking", "Published"), rows)
    _add_scores(made, results["cnn-dropout"])
    _add_devices(made, results["cnn-dropout"]["estimate"], results["devices"]["rows"])
    return made


def _add_scores(made: Page, run: dict[str, Any]) -> None:
    made.section("The CNN with dropout at 64 steps", "Measured in Loihi's arithmetic, on a CPU.")
    kinds = {"Float": run["float"], "Spiking": run["loihi_by_layer"]}
    for kind, scores in kinds.items():
        made.figure(f"Figure 8: {kind.lower()}", confusion_matrix(Confusion(np.array(scores["confusion"])), CLASSES))
    rows = []
    for name, published in PUBLISHED["table_3"].items():
        ours = [value for scores in kinds.values() for value in scores["classes"][name].values()]
        rows.append((name, *(f"{percent(value)} ({theirs}%)" for value, theirs in zip(ours, published, strict=True))))
    header = [f"{kind} {metric}" for kind in kinds for metric in ("recall", "precision", "false positives")]
    made.table("Table 3, with the published figures in brackets", ("Class", *header), rows)
    pairs = {
        "Float": ("float", "float"),
        "Spiking": ("loihi_by_layer", "soft"),
        "Spiking, thresholds by channel": ("loihi_by_channel", "soft"),
    }
    rows = [(title, _pair(run[key]), _pair(PUBLISHED["cnn-dropout"][theirs])) for title, (key, theirs) in pairs.items()]
    made.table("Table 4", ("", "Measured", "Published"), rows)


def _add_devices(made: Page, found: dict[str, Any], measured: list[dict[str, Any]]) -> None:
    made.section(
        "Devices",
        "No Loihi, Neural Compute Stick or Edge TPU was run. The estimate's management, host I/O and x86 power are "
        "fitted to the thesis. Measured rows are of the computer that made this page.",
    )
    for number, across, parts in (
        (9, "Latency (ms)", {"Spiking": "spiking_ms", "Management": "management_ms", "Host I/O": "host_io_ms"}),
        (10, "Dynamic power (mW)", {"Neuron cores": "neuron_mw", "x86 cores": "x86_mw"}),
    ):
        series = {title: [PUBLISHED["loihi"][key], found[key]] for title, key in parts.items()}
        made.figure(f"Figure {number}", bars(across, "Loihi", ["Published", "Estimated"], series, stacked=True))
    estimated = {
        "device": "Loihi",
        "basis": "estimated",
        "dynamic_w": (found["neuron_mw"] + found["x86_mw"]) / 1000,
    } | found
    cpu, loihi, *edge = PUBLISHED["devices"]
    against_cpu, against_edge, rows = (
        [cpu, loihi, estimated],
        [loihi, estimated, *edge],
        [*PUBLISHED["devices"], estimated, *measured],
    )
    power = {"Idle": "idle_w", "Running": "running_w", "Dynamic": "dynamic_w"}
    energy, product = ("Dynamic energy (mJ)", {"": "energy_mj"}), ("Energy-delay product (µJ·s)", {"": "edp_ujs"})
    charts = [
        (("Latency (ms)", {"": "latency_ms"}), rows),
        (("Power (W)", power), against_cpu),
        (("Power (W)", power), against_edge),
    ]
    charts += [(quantity, devices) for devices in (against_cpu, against_edge) for quantity in (energy, product)]
    for number, ((across, keys), devices) in enumerate(charts, 11):
        names = [
            f"{each['device'].split(',')[0].split(' (')[0][:14]} ({each['basis']})".replace("Neural Compute", "NCS2")
            for each in devices
        ]
        series = {title: [each.get(key) or np.nan for each in devices] for title, key in keys.items()}
        made.figure(f"Figure {number}", bars(across, "Device", names, series, log=devices is not against_edge))
    columns = {"idle_w": "Idle W", "running_w": "Running W", "dynamic_w": "Dynamic W", "latency_ms": "Latency ms"}
    columns |= {"latency_sd_ms": "Deviation ms", "energy_mj": "Energy mJ", "edp_ujs": "EDP µJ·s"}
    cells = [
        (each["device"], each["basis"], *("-" if each.get(key) is None else f"{each[key]:.4g}" for key in columns))
        for each in rows
    ]
    made.table("Tables 5, 6 and 7. A dash was not measured", ("Device", "Basis", *columns.values()), cells)
