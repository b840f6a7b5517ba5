import json

import numpy as np
import pytest
from event_helpers import random_events
from helpers import spikewright

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.learn import dataset_of
from spikewright.events.presets import EventRecipe, design, survey
from spikewright.studies.asgcn_ladder import rungs
from spikewright.studies.graph_costs import strategy_costs


def reproduce(*arguments):
    done = spikewright("reproduce", *arguments, "--quick", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_the_heartbeat_study_has_every_figure_and_keeps_finished_runs(records, tmp_path):
    reproduce("heartbeat", records, "-o", tmp_path)
    first, page = json.loads((tmp_path / "results.json").read_text()), (tmp_path / "report.html").read_text()
    assert all(f'alt="Figure {number}' in page for number in range(1, 18))
    assert first["cnn"]["float"]["accuracy"] > 0.65
    assert first["published"]["cnn-dropout"]["soft"] == [97.8, 87.9]
    (tmp_path / "runs/mlp.json").unlink()
    assert reproduce("heartbeat", records, "-o", tmp_path).count("Running ") == 1
    assert json.loads((tmp_path / "results.json").read_text()) == first
    assert "other data or settings" in spikewright("reproduce", "heartbeat", records, "-o", tmp_path).stderr


def test_the_asgcn_study(data, tmp_path):
    reproduce("asgcn", data / "ncars", "-o", tmp_path)
    results, page = json.loads((tmp_path / "results.json").read_text()), (tmp_path / "report.html").read_text()
    assert all(
        name in page for name in ("Table 1", "Table 2", "Table 3", "Table 4", "Figure 1c", "Figure 3a", "Figure 4b")
    )
    assert results["ncars"]["accuracy"] > 0.85  # on only 44 recordings
    assert results["paper"]["by_steps"]["64"] == results["paper"]["on_subset"]
    assert all(run["change"].replace("'", "&#39;") in page for run in results["ladder"] + results["stricter"])
    assert [claim["verdict"] for claim in results["claims"][-3:]] == ["could not be tested"] * 3


def test_the_ladder_leads_from_one_preset_to_the_other_and_each_rung_is_a_change():
    data = survey(dataset_of([random_events(4000, seed, width=60) for seed in (0, 1)], ["background", "cars"]).train)
    recipe = EventRecipe("paper")
    steps = [(each.preset, designer(each, data)) for each, designer in rungs(recipe).values()]
    assert steps[0] == ("paper", design(recipe, data))
    assert steps[-1] == ("default", design(EventRecipe(), data))
    assert len(set(steps)) == len(steps)


def test_the_strategies_on_a_chain_counted_on_paper():
    """Twenty nodes in a row, each joined to the next. Node n of the last ten reaches min(19 - n, 6) + 7 nodes."""
    network = sw.load("ncars-paper").network
    costs = strategy_costs(network, make_events(np.zeros(200), np.arange(200) // 10, 0, 0))
    widths, squares, nodes = (
        16 + 2 * 32 + 3 * 64,
        16**2 + 2 * 32**2 + 3 * 64**2,
        np.mean([13, 13, 13, 13, 12, 11, 10, 9, 8, 7]),
    )
    assert costs["storage/Dense whole graph"] == 6 * 20**2 + squares + 20 * widths
    assert costs["operations/Whole graph"] == 38 * widths + 20 * squares
    assert costs["operations/Subgraph"] == pytest.approx(2 * (nodes - 1) * widths + nodes * squares)
    assert costs["operations/Hop by hop"] < costs["operations/Subgraph"]
