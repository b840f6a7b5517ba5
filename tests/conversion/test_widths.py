from spikewright.conversion.temporal.widths import narrow_layers

HARMS = {"first": 1.0, "second": 2.0, "large": 3.0}


def test_the_most_layers_are_narrow_where_that_takes_most_weights():
    assert narrow_layers(HARMS, {"first": 300, "second": 300, "large": 500}, 4.5) == ["first", "second"]


def test_a_small_network_narrows_its_large_layer_first():
    assert narrow_layers(HARMS, {"first": 100, "second": 100, "large": 900}, 4.5) == ["large", "first"]


def test_a_network_too_large_for_a_microcontroller_keeps_the_most_layers():
    assert narrow_layers(HARMS, {"first": 100, "second": 100, "large": 9_000_000}, 4.5) == ["first", "second"]


def test_no_layer_passes_the_allowance():
    assert narrow_layers(HARMS, {"first": 100, "second": 100, "large": 900}, 2.5) == ["first"]
