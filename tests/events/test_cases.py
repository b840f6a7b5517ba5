"""Small files in the layouts of other tools' exports."""

import json

import pytest

import spikewright as sw

READ = [
    "genx320_evt21.raw",
    "prophesee_ecf.hdf5",
    "prophesee_plain.hdf5",
    "v2e_noise_label.txt",
    "v2e_polarity_wrapped.h5",
]


@pytest.mark.parametrize("name", READ)
def test_an_export_gives_its_known_events(cases, name):
    events = sw.events.read(cases / "events" / name)
    assert json.loads((cases / "expected.json").read_text())[f"events/{name}"] == {
        "events": len(events),
        "first_txyp": list(events[0].tolist()),
        "last_txyp": list(events[-1].tolist()),
        "on": events["p"].sum(),
        "max_x": events["x"].max(),
        "max_y": events["y"].max(),
    }


def test_compression_changes_no_event(cases):
    plain, compressed = (sw.events.read(cases / f"events/prophesee_{form}.hdf5") for form in ("plain", "ecf"))
    assert plain.tolist() == compressed.tolist()


def test_four_polarities_are_refused_by_name(cases):
    with pytest.raises(sw.SpikewrightError, match=r"evimo\.npz.*polarities.* 0 to 3"):
        sw.events.read(cases / "events/evimo.npz")
