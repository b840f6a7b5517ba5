"""The ASGCN paper's published figures, and the page that puts ours beside them."""

from itertools import pairwise
from typing import Any

import numpy as np

from spikewright.evaluation.costs import ADD_PJ
from spikewright.evaluation.wording import percent
from spikewright.report.charts import lines
from spikewright.report.page import Page
from spikewright.studies.runs import Study, claim

_DATA_SETS = ("N-MNIST", "CIFAR10-DVS", "N-Caltech101", "N-Cars")
PUBLISHED: dict[str, Any] = {
    # Accuracy, millions of operations, and microjoules, which the paper prints as MJ.
    "table_1": {
        "EST": (0.925, 1050, 4830),
        "YOLE": (0.927, 328.16, 1509.53),
        "AsyNet": (0.944, 21.5, 98.9),
        "NVS-S": (0.915, 5.2, 23.92),
        "ASGCN": (0.939, 0.04, 0.036),
    },
    "table_2": {
        "HOTS": (0.808, 0.271, 0.210, 0.624),
        "HATS": (0.991, 0.524, 0.642, 0.902),
        "DART": (0.985, 0.658, 0.664, None),
        "YOLE": (0.961, None, 0.702, 0.927),
        "AsyNet": (0.994, 0.663, 0.745, 0.944),
        "EST": (None, None, 0.817, 0.925),
        "SSC": (None, None, 0.761, 0.945),
        "GIN": (0.754, 0.423, 0.476, 0.846),
        "ChebConv": (0.949, 0.452, 0.524, 0.855),
        "GCN": (0.781, 0.418, 0.530, 0.827),
        "AEGNN": (None, None, 0.668, 0.945),
        "MoNet": (0.965, 0.476, 0.571, 0.854),
        "RG-CNNs": (0.990, 0.540, 0.657, 0.914),
        "NVS-S": (0.986, 0.602, 0.670, 0.915),
        "TA-SNN": (0.982, 0.72, None, None),
        "H-First": (0.712, 0.077, 0.054, 0.561),
        "Gabor-SNN": (0.837, 0.245, 0.196, 0.789),
        "AER": (0.963, 0.322, None, None),
        "DECOLLE": (0.96, None, None, None),
        "ASGCN": (0.977, 0.594, 0.662, 0.939),
    },
    "table_3": {"folded": (0.939, 0.04, 0.036), "vanilla": (0.867, 0.04, 0.036), "histogram": (0.947, 424, 1950)},
    "R": dict(zip(range(10, 90, 10), (93.9, 92.1, 91.7, 91.0, 88.4, 87.7, 84.5, 83.3), strict=True)),
    "D": dict(zip(range(2, 10), (93.89, 93.45, 92.87, 92.22, 91.93, 91.68, 91.34, 91.11), strict=True)),
}


def _ends(sweep: dict[int, Any]) -> tuple[float, float, str]:
    (first, low), *_, (last, high) = ((value, run["accuracy"]) for value, run in sweep.items())
    return low, high, f"{low:.1%} at {first}, {high:.1%} at {last}"


def claims(results: dict[str, Any]) -> list[dict[str, str]]:
    paper, frames = results["paper"], results["histogram"]
    event, (_, _, their_frame) = paper["every_event"]["kept_event"], PUBLISHED["table_3"]["histogram"]
    size, costs = list(paper["strategies"].items())[-1] if paper["strategies"] else (0, None)
    saving = {
        kind: costs[f"storage/{kind} whole graph"] / costs[f"storage/{kind} subgraph"]
        for kind in ("Dense", "Sparse")
        if costs
    }
    rate = max(layer["rate"][-1] for layer in paper["firing"].values())
    overlap = np.mean([layer["overlap"][1:] for layer in paper["firing"].values()])
    by_rate, by_radius = (_ends(results["sweeps"][name]) for name in "RD")

    def against_frames(nanojoules: float) -> tuple[bool, str]:
        ratios = 1000 * their_frame / nanojoules, frames["energy_nj"] / nanojoules
        return ratios[0] >= 10_000, "{:,.0f} times less than its frame CNN's frame, {:,.1f} than ours".format(*ratios)

    return [
        claim(
            "The pipeline reaches 93.9% on N-Cars (to a point)", paper["accuracy"] >= 0.929, f"{paper['accuracy']:.1%}"
        ),
        claim(
            "Spikes keep the float accuracy (to a point)",
            paper["accuracy"] >= paper["ann_accuracy"] - 0.01,
            f"{paper['accuracy']:.1%} from {paper['ann_accuracy']:.1%}",
        ),
        claim(
            "The first 2,000 events give 90%", paper["by_events"]["2000"] >= 0.9, f"{paper['by_events']['2000']:.1%}"
        ),
        claim(
            "A tenth of the events loses under 10 points",
            paper["tenth"] > paper["on_subset"] - 0.1,
            f"{paper['tenth']:.1%} on a tenth of the mean count, {paper['on_subset']:.1%} on all",
        ),
        claim(
            "It takes 0.04 M operations an event",
            event["operations"] <= 40_000,
            f"{event['operations'] / 1e6:.3f} M a kept event, all counted; "
            f"{paper['formula_per_kept_event'] / 1e6:.3f} M by its formula",
        ),
        claim("10,000 times less energy, an event against a frame", *against_frames(event["energy_nj"])),
        claim(
            "10,000 times less energy, a recording against a frame",
            *against_frames(paper["one_prediction"]["energy_nj"]),
        ),
        claim(
            "Subgraphs take a hundredth of the storage, dense or sparse",
            min(saving.values()) >= 100 if saving else None,
            ", ".join(f"{kind.lower()} {ratio:,.0f} times less" for kind, ratio in saving.items())
            + f" at {int(size):,} events",
        ),
        claim("Firing rates stay under 0.1", rate < 0.1, f"the highest layer's is {rate:.3f}"),
        claim(
            "Few neurons fire in two steps running (under a quarter)",
            overlap < 0.25,
            f"{overlap:.0%} of spikes follow one",
        ),
        claim(
            "Unfolded batch norm costs points",
            paper["vanilla_bn"] < paper["accuracy"] - 0.01,
            f"{paper['vanilla_bn']:.1%} against {paper['accuracy']:.1%}",
        ),
        claim(
            "A histogram CNN is only a point better",
            frames["accuracy"] < paper["accuracy"] + 0.02,
            f"{frames['accuracy']:.1%} against {paper['accuracy']:.1%}",
        ),
        claim("Accuracy falls as R grows", by_rate[1] < by_rate[0], by_rate[2]),
        claim("Accuracy falls as D grows", by_radius[1] < by_radius[0], by_radius[2]),
        *(
            claim(f"It reaches {theirs:.1%} on {name}", None, _partial_evidence(results["other_data_sets"].get(name)))
            if name not in results["other_data_sets"] or sum(results["other_data_sets"][name]["recordings"]) < 8000
            else claim(
                f"It reaches {theirs:.1%} on {name} (to a point)",
                results["other_data_sets"][name]["accuracy"] >= theirs - 0.01,
                f"{results['other_data_sets'][name]['accuracy']:.1%}",
            )
            for name, theirs in zip(_DATA_SETS[:3], PUBLISHED["table_2"]["ASGCN"], strict=False)
        ),
    ]


def _partial_evidence(run: dict[str, Any] | None) -> str:
    return (
        "not supplied"
        if run is None
        else "{:.1%} on a part of it: {:,} training and {:,} test recordings".format(
            run["accuracy"], *run["recordings"]
        )
    )


def _curve(scores: dict[str, float]) -> tuple[list[int], list[float]]:
    return list(map(int, scores)), [100 * each for each in scores.values()]


def page(study: Study, results: dict[str, Any]) -> Page:
    paper, models = (
        results["paper"],
        {"Paper's pipeline": results["paper"]} | ({"Shipped ncars": results["ncars"]} if "ncars" in results else {}),
    )
    method = (
        "The paper's pipeline was trained on {:,} recordings and scored on {:,}. It gives no widths, time scale, "
        "clusters or steps, so a claim that does not hold here may hold with other choices.".format(
            *results["recordings"]
        )
    )
    made = study.page("ASGCN, reproduced", method, results["claims"])
    _add_tables(made, results, models)

    short_runs = "Each is one network, trained for {epochs} epochs on {0:,} recordings and scored on {1:,}.".format(
        *results["short_runs"]["recordings"], **results["short_runs"]
    )
    _add_ladder(made, results, short_runs)

    made.section(
        "Steps and events",
        "Measured through the stream, on a quarter of the test recordings. Steps are not sensor time: whenever a "
        "node's input changes, its neurons replay all their steps from a fresh start.",
    )
    levels = {"Float": 100 * paper["ann_accuracy"], "Published": 93.9}
    made.figure(
        "Figure 3a: accuracy against steps",
        lines("Steps", "Accuracy (%)", {"Spiking": _curve(paper["by_steps"])}, levels, "x"),
    )
    series = {name: _curve(run["by_events"]) for name, run in models.items()} | {"Published": ([2000], [90.0])}
    made.figure(
        "Figure 3c: accuracy against events", lines("First events of a recording", "Accuracy (%)", series, log="x")
    )

    made.section(
        "Storage and computation", "By the paper's formulas, on the test recordings that have this many events."
    )
    for kind, caption, up in (
        ("storage", "Figures 1b and 3b: storage", "Numbers stored"),
        ("operations", "Figure 1c: computation", "Operations a new event"),
    ):
        names = [key for key in next(iter(paper["strategies"].values()), ()) if key.startswith(kind)]
        series = {
            name.split("/")[1]: (
                list(map(int, paper["strategies"])),
                [each[name] for each in paper["strategies"].values()],
            )
            for name in names
        }
        made.figure(caption, lines("Events so far", up, series, log="xy" * bool(series)))

    made.section("Firing", "Measured. The paper has all rates under 0.1.")
    for key, caption, up in (
        ("rate", "Figure 4a: firing rate", "Spikes a neuron and step"),
        ("overlap", "Figure 4b: overlap", "Share that fired a step before (0 to 1)"),
    ):
        series = {name: (list(range(1, len(layer[key]) + 1)), layer[key]) for name, layer in paper["firing"].items()}
        made.figure(caption, lines("Steps", up, series))

    made.section("Table 4: sampling and radius", short_runs)
    for name, across in (("R", "R (one event kept in this many)"), ("D", "D (pixels)")):
        ours = _curve({value: run["accuracy"] for value, run in results["sweeps"][name].items()})
        series = {"Measured": ours, "Published": (list(PUBLISHED[name]), list(PUBLISHED[name].values()))}
        made.figure(f"Accuracy against {name}", lines(across, "Accuracy (%)", series))
    for name, sweep in results["sweeps"].items():
        rows = [
            ["Measured", *(percent(run["accuracy"]) for run in sweep.values())],
            ["Published", *(f"{PUBLISHED[name][value]}%" for value in sweep)],
        ]
        rows.append(["M operations a recording", *(f"{run['operations'] / 1e6:.2f}" for run in sweep.values())])
        made.table("", (name, *map(str, sweep)), rows)
    return made


def _add_ladder(made: Page, results: dict[str, Any], method: str) -> None:
    made.section("From the paper's pipeline to the default model", f"A row keeps the changes above it. {method}")
    ladder, header = results["ladder"], ("Change", "Accuracy", "Points", "M operations a recording")
    for caption, runs in (("", ladder), ("Stricter readings of the paper", [ladder[0], *results["stricter"]])):
        gains = ["", *(f"{100 * (after['accuracy'] - before['accuracy']):+.1f}" for before, after in pairwise(runs))]
        rows = [
            (run["change"], percent(run["accuracy"]), gain, f"{run['operations'] / 1e6:.1f}")
            for run, gain in zip(runs, gains, strict=True)
        ]
        made.table(caption, header, rows)


def _add_tables(made: Page, results: dict[str, Any], models: dict[str, Any]) -> None:
    def row(name: str, accuracy: float, millions: float, microjoules: float) -> tuple[str, ...]:
        return name, percent(accuracy), f"{millions:,.4g}", f"{microjoules:,.4g}"

    def counted(name: str, accuracy: float, costs: dict[str, float]) -> tuple[str, ...]:
        return row(name, accuracy, costs.get("operations", costs.get("multiplies", 0)) / 1e6, costs["energy_nj"] / 1000)

    paper, header = results["paper"], ("Method", "Accuracy", "M operations", "µJ")
    made.section("Accuracy and energy", "Accuracy and operations are measured, and energy is estimated from them.")
    rows = [row(f"{name} (published)", *figures) for name, figures in PUBLISHED["table_1"].items()]
    for unit in ("kept_event", "recording"):
        millions = paper[f"formula_per_{unit}"] / 1e6
        rows.append(
            row(
                f"Paper's pipeline by its formula, a {unit.replace('_', ' ')}",
                paper["accuracy"],
                millions,
                millions * ADD_PJ,
            )
        )
    for name, run in models.items():
        rows.append(
            counted(
                f"{name}, a kept event with a prediction after each", run["accuracy"], run["every_event"]["kept_event"]
            )
        )
        rows.append(
            counted(
                f"{name}, a recording with a prediction after each kept event",
                run["accuracy"],
                run["every_event"]["recording"],
            )
        )
        rows.append(counted(f"{name}, a recording with one prediction", run["accuracy"], run["one_prediction"]))
    made.table("Table 1", header, rows)

    theirs = PUBLISHED["table_3"]
    rows = [
        (
            *counted("Folded batch norm, a kept event", paper["accuracy"], paper["every_event"]["kept_event"]),
            *row("", *theirs["folded"])[1:],
        ),
        ("Thresholds set before batch norm", percent(paper["vanilla_bn"]), "-", "-", *row("", *theirs["vanilla"])[1:]),
        (
            *counted("A CNN on the event histogram, a frame", results["histogram"]["accuracy"], results["histogram"]),
            *row("", *theirs["histogram"])[1:],
        ),
    ]
    made.table("Table 3", (*header, *(f"Published {each}" for each in ("accuracy", *header[2:]))), rows)

    others = [results["other_data_sets"].get(name, {}).get("accuracy") for name in _DATA_SETS[:3]]
    rows = [("Paper's pipeline (measured)", *map(percent, [*others, paper["accuracy"]]))]
    rows += (
        [("Shipped ncars (measured)", "-", "-", "-", percent(results["ncars"]["accuracy"]))]
        if "ncars" in results
        else []
    )
    rows += [(f"{name} (published)", *map(percent, scores)) for name, scores in reversed(PUBLISHED["table_2"].items())]
    made.table("Table 2", ("Method", *_DATA_SETS), rows)
