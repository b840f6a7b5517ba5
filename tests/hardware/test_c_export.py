import re
import tempfile
import warnings
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import models
import numpy as np
import pytest
import tiny
import torch
from engine.test_temporal_codes import on_paper
from firmware import SANITISED, Board, build_natively, run
from helpers import Wired, convert_roughly, linear, normal, spikewright, with_few_levels
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import spikewright as sw
from spikewright.exporters.c.folder import write_folder
from spikewright.exporters.c.memory import shared_offsets
from spikewright.exporters.to_c import to_c
from spikewright.hardware.bench import noise_for
from spikewright.network.codes import FirstSpikeCode, RadixCode

SPIKE = r"spike: layer (\d+), neuron (\d+), step (\d+), sign (.1)"
CODES = {
    "first-spike": {"code": "first-spike"},
    "radix": {"code": "radix"},
    "signed rates": {"timesteps": 9, "neuron": "signed"},
    "hard-reset rates": {"timesteps": 9, "reset": "hard"},
}


def written(snn, x, folder):
    export = to_c(snn, x)
    write_folder(folder, export)
    x.tofile(folder / "x")
    return export


def native_logits(snn, x, folder, *flags):
    written(snn, x, folder)
    example = build_natively(folder, flags or ["-O2"])
    assert "0 wrong" in example()
    labels = example("x", "logits").splitlines()
    return np.fromfile(folder / "logits", np.float32).reshape(len(x), -1), labels


def logits_of(snn, x):
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):  # of samples that are clipped
        return snn.run(x).logits


def converted(model, shape, code, most_levels=40, **options):
    snn = convert_roughly(model, normal(30, *shape), **CODES[code], **options)
    return with_few_levels(snn, most_levels) if code == "first-spike" else snn


def with_extremes(x):
    """Also samples that the input's coding clips: to either end, and to both."""
    return np.concatenate([x, 1e9 * np.stack([x[0], abs(x[0]), -abs(x[0])])])


def assert_runs_as_the_engines(snn, x, folder, engines=("cpu", "tensor")):
    """Every spike, both counts and the logits."""
    logits, lines = native_logits(snn, x, folder, *SANITISED, "-DSNN_TRACE")
    *samples, _ = re.split(r"counts: .*", printed := "\n".join(lines))
    spikes = [sorted(map(tuple, np.int64(re.findall(SPIKE, each)).tolist())) for each in samples]
    counts = np.int64(re.findall(r"counts: (\d+) spikes, (\d+) synaptic", printed))
    for engine in engines:
        with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
            recording = snn.run(x, record=True, engine=engine)
        expected = [spikes_of(recording, sample) for sample in range(len(x))]
        assert spikes == expected
        assert counts.T.tolist() == [list(map(len, expected)), recording.synops.tolist()]
        assert np.array_equal(logits, recording.logits.reshape(len(x), -1))


def spikes_of(recording, sample):
    found = []
    for layer, spikes in enumerate(recording.spikes.values()):
        by_neuron = spikes[sample].reshape(spikes.shape[1], -1).T
        found += [(layer, *place, by_neuron[*place]) for place in np.argwhere(by_neuron).tolist()]
    return found


@pytest.mark.parametrize(
    ("build", "code"),
    [
        *product(models.ALL, ["first-spike", "radix", "signed rates"]),
        *product([models.bottlenecks, models.preactivation], ["first-spike", "radix"]),
        *product([models.residual, models.pools], ["hard-reset rates"]),
    ],
)
def test_every_kind_of_layer_gives_the_engines_spikes(build, code, tmp_path):
    model, shape = build()
    assert_runs_as_the_engines(converted(model, shape, code), with_extremes(normal(3, *shape, seed=1)), tmp_path)


def activations():
    layers = [nn.Conv2d(2, 9, 3, padding=1), nn.SiLU(), nn.Conv2d(9, 5, 1), nn.LeakyReLU(0.1), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(5, 4, 2), nn.PReLU(4), nn.Conv2d(4, 3, 1), nn.Hardswish()]
    return nn.Sequential(*layers), (2, 6, 7)


def gates():
    def wiring(m, x):
        x = F.silu(m.stem(x))
        x = x * m.by_channel(x.mean((2, 3), keepdim=True)).sigmoid()
        x = m.by_place(x).sigmoid() * x
        return m.head(m.left(x) * m.right(x).tanh())

    sizes = {"stem": (2, 6), "by_channel": (6, 6), "by_place": (6, 1), "left": (6, 4), "right": (6, 4), "head": (4, 2)}
    return Wired(wiring, **{name: nn.Conv2d(*size, 1) for name, size in sizes.items()}), (2, 4, 5)


def upsampling():
    def wiring(m, x):
        x = m.stem(x).relu()
        nearest = m.depthwise(F.interpolate(x, scale_factor=2.0)).relu()
        return m.head(torch.cat([nearest, m.spread(x).relu(), F.interpolate(x, (6, 8), mode="bilinear")], dim=1))

    parts = {"stem": nn.Conv2d(2, 4, 1), "depthwise": nn.Conv2d(4, 4, 3, padding=1, groups=4)}
    return Wired(wiring, **parts, spread=nn.ConvTranspose2d(4, 3, 4, 2, 1), head=nn.Conv2d(11, 2, 3)), (2, 3, 4)


def wide_mean():
    layers = [nn.Conv2d(1, 2, 1), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(2, 3, 1), nn.ReLU(), nn.Conv2d(3, 2, 1)]
    return nn.Sequential(*layers), (1, 40, 33)


class TwoInputsThreeOutputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.boxes = nn.Conv2d(2, 4, 3), nn.Conv2d(4, 2, 1)
        self.mix, self.scores = nn.Linear(9, 8), nn.Linear(8, 3)

    def forward(self, image, features):
        image = self.stem(image).relu()
        mixed = self.mix(torch.cat([image.mean((2, 3)), features], dim=1)).relu()
        return self.scores(mixed), self.boxes(image), 9 * mixed


@pytest.mark.parametrize("code", ["first-spike", "radix"])
@pytest.mark.parametrize("build", [activations, gates, upsampling, wide_mean])
def test_activations_gates_and_upsampling_give_the_engines_spikes(build, code, tmp_path):
    model, shape = build()
    snn = converted(model, shape, code)
    assert not snn.circuit.is_plain
    assert_runs_as_the_engines(snn, with_extremes(normal(3, *shape, seed=1)), tmp_path)


def test_channels_may_fire_differently_after_one_ladder(tmp_path):
    model, shape = activations()
    snn = converted(model, shape, "radix")
    first, *rest = snn.circuit.populations
    first = replace(first, start=first.start + first.threshold // 3 * np.arange(-4, 5, dtype=np.int32))
    assert first.ladder
    snn = replace(snn, circuit=replace(snn.circuit, populations=(first, *rest)))
    assert_runs_as_the_engines(snn, with_extremes(normal(3, *shape, seed=1)), tmp_path)


def test_several_inputs_and_outputs_lie_side_by_side(tmp_path):
    images, features = normal(30, 2, 4, 5), 10 * normal(30, 5, seed=1)
    snn = convert_roughly(TwoInputsThreeOutputs(), (images, features), task="classification")
    x = np.hstack([images.reshape(30, -1), features])
    assert_runs_as_the_engines(snn, with_extremes(x[:3]), tmp_path)
    assert native_logits(snn, x, tmp_path)[1] == list(map(str, snn.run((images, features)).labels))
    assert "output 2 starts at i = 3, and has shape (2, 2, 3)" in (tmp_path / "snn.h").read_text()
    assert noise_for(snn, 2).all()


@settings(max_examples=12)
@given(models.generated_networks(), st.sampled_from(list(CODES)), st.sampled_from([8, 16]), st.sampled_from([9, 200]))
def test_generated_networks_give_the_engines_spikes(network, code, bits, most_levels):
    model, shape = network
    snn = converted(model, shape, code, most_levels, weight_bits=bits)
    with tempfile.TemporaryDirectory() as folder:
        assert_runs_as_the_engines(snn, with_extremes(normal(1, *shape, seed=1)), Path(folder))


@pytest.mark.parametrize(
    ("code", "levels"),
    [(FirstSpikeCode(), 127), (FirstSpikeCode(sends_zero=True), 128), (RadixCode(), 171), (RadixCode(), 32_767)],
)
def test_levels_of_either_sign_are_sent_whole(code, levels, tmp_path):
    wanted = np.linspace(-levels - 1, levels + 1, 401, dtype=np.float32).round()
    assert_runs_as_the_engines(on_paper(code, levels), np.stack([wanted, wanted[::-1] // 3], axis=1), tmp_path)


@pytest.mark.parametrize("code", ["radix", "signed rates"])
def test_the_worst_input_cannot_overflow(code, tmp_path):
    wide = np.ones((4, 300)) * [[1], [1], [-1], [-1]]
    model = nn.Sequential(linear(np.ones((300, 90))), nn.ReLU(), linear(wide), nn.ReLU(), linear(np.ones((2, 4))))
    snn = converted(model, (90,), code, weight_bits=16)
    assert_runs_as_the_engines(snn, with_extremes(normal(1, 90)), tmp_path)


@pytest.mark.parametrize("task", ["classification", "regression", "multi-label"])
@pytest.mark.parametrize("build", [models.pools, models.sequence, lambda: (nn.Linear(3, 2), (3,))])
def test_the_example_gives_a_class_only_for_a_classifier(build, task, tmp_path):
    model, shape = build()
    snn, x = convert_roughly(model, normal(30, *shape), task=task), normal(20, *shape, seed=1) / 2
    logits, lines = native_logits(snn, x, tmp_path)
    assert np.array_equal(logits, snn.run(x).logits.reshape(len(x), -1))
    if task == "classification":
        assert lines == list(map(str, snn.run(x).labels))
    else:
        assert np.array_equal(np.loadtxt(lines, np.float32, ndmin=2), logits)


def test_ram_does_not_grow_with_depth():
    def ram(depth):
        hidden = [layer for _ in range(depth) for layer in (nn.Conv1d(8, 8, 3, padding=1), nn.ReLU())]
        model = nn.Sequential(*hidden, nn.Flatten(), nn.Linear(800, 2))
        return to_c(converted(model, (8, 100), "first-spike"), normal(1, 8, 100)).ram_bytes

    # The input and two layers of bytes, and a little for one position's sums and list.
    assert 2 * 800 + 2 * 800 < ram(2) == ram(6) < 2 * 800 + 2 * 800 + 256


def test_only_the_input_and_the_last_grid_grow_with_an_images_height():
    def ram(height):
        hidden = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()]
        snn = converted(nn.Sequential(*hidden, nn.Conv2d(16, 1, 1)), (1, height, 10), "radix")
        return to_c(snn, normal(1, 1, height, 10)).ram_bytes

    assert ram(60) - ram(20) == 40 * 10 * (2 + 4 + 4)  # an input, a readout and an output a position


def test_a_shortcut_keeps_its_buffer():
    lifetimes = {"a": range(4), "b": range(1, 3), "c": range(2, 4), "d": range(3, 5), "e": range(4, 6)}
    assert shared_offsets(dict.fromkeys(lifetimes, 8), lifetimes) == {"a": 0, "b": 8, "c": 16, "d": 8, "e": 0}


def test_c_on_every_test_beat(data, tmp_path):
    snn = sw.load("heartbeat-fast")
    x = sw.ecg.load_splits(data / "mitdb", snn.preprocessing).test.x
    assert np.array_equal(native_logits(snn, x, tmp_path)[0], snn.run(x).logits)


def stated_for_a_cortex_m4(snn, x, folder, optimisation="-O2", most_instructions=np.inf):
    """The export's figures, once the board has kept to them and given the engine's logits."""
    stated = written(snn, x, folder)
    board = Board(folder, ["snn_run"], ["state", "input", "output"], [optimisation])
    assert board.run("x", "logits")[1]["snn_run"].mean <= most_instructions
    assert np.array_equal(np.fromfile(folder / "logits", np.float32), logits_of(snn, x).ravel())
    assert board.flash <= stated.flash_bytes
    assert board.static_ram == stated.ram_bytes
    assert board.stack <= stated.stack_bytes
    assert not board.undefined
    return stated


@pytest.mark.parametrize("name", ["heartbeat-fast", "heartbeat"])
def test_c_on_a_cortex_m4_within_64_kb_of_flash_and_16_of_ram(name, tmp_path):
    snn = sw.load(name)
    stated = stated_for_a_cortex_m4(snn, noise_for(snn, 30), tmp_path)
    assert stated.flash_bytes <= 64_000
    assert stated.ram_bytes <= 16_000 - stated.stack_bytes


@pytest.mark.parametrize(("code", "optimisation"), [("first-spike", "-Os"), ("radix", "-O2"), ("signed rates", "-O2")])
@pytest.mark.parametrize("build", [models.residual, models.pools, models.depthwise, models.branches])
def test_every_code_keeps_to_its_stated_memory_on_a_cortex_m4(build, code, optimisation, tmp_path):
    model, shape = build()
    stated_for_a_cortex_m4(converted(model, shape, code), normal(5, *shape) / 2, tmp_path, optimisation)


@pytest.mark.parametrize("widths", [(40, 3), (9, 300, 3), (40, 30, 300, 7, 30, 2, 30, 30, 300)])
def test_a_chain_of_dense_layers_keeps_to_its_closer_bound(widths, tmp_path):
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    snn = converted(nn.Sequential(*layers[:-1]), widths[:1], "signed rates")
    stated_for_a_cortex_m4(snn, normal(2, widths[0]) / 2, tmp_path)


@pytest.mark.parametrize("build", [activations, gates, upsampling])
def test_activations_gates_and_upsampling_on_a_cortex_m4(build, tmp_path):
    model, shape = build()
    stated_for_a_cortex_m4(converted(model, shape, "radix"), normal(5, *shape) / 2, tmp_path)


def every_kernel():
    """Even and odd runs, lists that fill up, depthwise taps, a shortcut, and a dense layer of many inputs."""

    def wiring(m, x):
        x = m.widen(m.depthwise(m.stem(x).relu()).relu()).relu()
        x = m.odd((m.large(x) + x).relu()).relu()
        return m.head(m.dense(m.dilated(m.from_odd(x).relu()).relu().flatten(1)).relu())

    parts = {"stem": nn.Conv2d(3, 16, 3, padding=1), "depthwise": nn.Conv2d(16, 16, 3, 2, 1, groups=16)}
    parts |= {"widen": nn.Conv2d(16, 24, 1), "large": nn.Conv2d(24, 24, 5, padding=2), "odd": nn.Conv2d(24, 71, 1)}
    parts |= {"from_odd": nn.Conv2d(71, 15, 3, padding=1), "dilated": nn.Conv2d(15, 15, 3, padding=2, dilation=2)}
    return Wired(wiring, **parts, dense=nn.Linear(315, 16), head=nn.Linear(16, 3)), (3, 14, 5)


@pytest.mark.parametrize(("code", "bits", "optimisation"), [("radix", 16, "-Os"), ("first-spike", 8, "-O2")])
def test_the_kernels_are_exact_in_assembly_and_in_c(code, bits, optimisation, tmp_path):
    model, shape = every_kernel()
    snn, x = converted(model, shape, code, 200, weight_bits=bits), with_extremes(normal(2, *shape, seed=1))
    assert np.array_equal(native_logits(snn, x, tmp_path, *SANITISED)[0], logits_of(snn, x))
    source = stated_for_a_cortex_m4(snn, x, tmp_path, optimisation).sources["snn.c"]
    assert ("add_byte_pairs" in source) == (bits == 8)
    assert "_rows_by_" not in source
    for processor in ("cortex-m0plus", "cortex-a9") * (bits == 8):  # The second has the pairs, but cannot divide.
        run("arm-none-eabi-gcc", f"-mcpu={processor}", "-mthumb", "-c", "snn.c", "-o", "other.o", cwd=tmp_path)
    assert "smlad" in run("arm-none-eabi-objdump", "-d", "snn.o", cwd=tmp_path)


def test_an_older_gcc_keeps_nothing_in_registers_that_the_assembly_changes(tmp_path):
    """It reads a naked function's use of registers from its C, as today's does for any other function."""
    model, shape = every_kernel()
    written(snn := converted(model, shape, "first-spike", 200, weight_bits=8), x := normal(1, *shape) / 2, tmp_path)
    Board(tmp_path, flags=["-O2", "-U__GNUC__", "-D__GNUC__=7", "-Dnaked=noclone"]).run("x", "logits")
    assert np.array_equal(np.fromfile(tmp_path / "logits", np.float32), logits_of(snn, x).ravel())


def test_sums_of_weights_that_share_16_bits_cannot_overflow(tmp_path):
    wide = np.ones((8, 200)) * np.resize([1, -1, -1], (8, 1))
    model = nn.Sequential(linear(np.ones((200, 1))), nn.ReLU(), linear(wide))
    snn = converted(model, (1,), "radix", weight_bits=8)
    first, readout = snn.circuit.populations
    first = replace(first, highest_level=1000, threshold=np.ones_like(first.threshold), start=0 * first.start)
    snn = replace(snn, circuit=replace(snn.circuit, populations=(first, readout)))
    assert "add_byte_pairs" in stated_for_a_cortex_m4(snn, with_extremes(normal(1, 1)), tmp_path).sources["snn.c"]


def test_a_layer_of_many_sources_keeps_to_its_stated_memory(tmp_path):
    def wiring(m, x):
        return m.head(m.join(torch.cat([getattr(m, f"b{n}")(x).relu() for n in range(24)], dim=1)).relu())

    branches = {f"b{n}": nn.Conv2d(1, 2 + n % 5, 1) for n in range(24)}
    model = Wired(wiring, **branches, join=nn.Conv2d(94, 8, 3, padding=1), head=nn.Conv2d(8, 2, 1))
    stated_for_a_cortex_m4(converted(model, (1, 9, 7), "radix"), normal(2, 1, 9, 7) / 2, tmp_path)


@pytest.mark.filterwarnings("ignore:the float network puts nearly all")
@pytest.mark.parametrize(("name", "cmsis_nn"), [*zip(tiny.FOR_FIRMWARE, (7.69e6, 29.8e6, 24e6), strict=True)])
def test_mlperf_tiny_fits_and_takes_half_of_cmsis_nns_instructions(name, cmsis_nn, data, tmp_path):
    calibration, x = tiny.samples(data, name)
    snn = sw.convert(data / "tiny" / name, calibration[:50])
    stated = stated_for_a_cortex_m4(snn, x[:2].astype(np.float32), tmp_path, most_instructions=cmsis_nn / 2)
    assert stated.ram_bytes + stated.stack_bytes <= 128_000
    assert stated.flash_bytes <= 1.5 * (data / "tiny" / name).stat().st_size


def test_a_sketch_can_use_the_header_and_code_values_one_by_one(tmp_path):
    snn = converted(nn.Conv2d(2, 3, 1), (2, 1, 2), "radix")
    written(snn, x := normal(1, 2, 1, 2), tmp_path)
    calls = [f"snn_encode_value({value!r}f, {i}, input);" for i, value in enumerate(x[0, :, 0].T.ravel().tolist())]
    (tmp_path / "sketch.cpp").write_text(
        '#include "snn_vectors.h"\nint main() { snn_state state; int16_t input[4]; int32_t output[6]; int wrong = 0;'
        f"{' '.join(calls)} snn_run(&state, input, output);"
        "for (int i = 0; i < 6; i++) wrong += output[i] != snn_test_outputs[i]; return wrong; }"
    )
    run("make", "library", cwd=tmp_path)
    run("c++", "-std=c++11", "sketch.cpp", "libsnn.a", "-o", "sketch", cwd=tmp_path)
    run("./sketch", cwd=tmp_path)


def test_names_stay_text_in_c(tmp_path):
    model = nn.Sequential()
    for name, layer in {"a": linear([[1], [-1]]), "*/ #error ??/": nn.ReLU(), "b": linear([[1, 0], [0, 1]])}.items():
        model.add_module(name, layer)
    names = ('"); exit(1); //??/', "%s\\ é")
    snn = replace(convert_roughly(model, normal(20, 1), timesteps=4), class_names=names, task=None)
    assert native_logits(snn, np.array([[1], [-1]], np.float32), tmp_path)[1] == list(names)


def test_exporting_again_keeps_the_users_files(tmp_path):
    assert "Flash: at most" in spikewright("export", "heartbeat-fast", "--to", "c", "-o", tmp_path).stdout
    for name in ("main.c", "mine.c"):
        (tmp_path / name).write_text("mine")
    assert spikewright("export", "heartbeat", "--to", "c", "-o", tmp_path).returncode == 0
    refused = spikewright("export", "heartbeat", "--to", "c", "-o", tmp_path, "--name", "mine")
    assert "mine.c exists" in refused.stderr
    assert (tmp_path / "main.c").read_text() == (tmp_path / "mine.c").read_text() == "mine"


def test_a_temporal_export_replaces_an_earlier_one(tmp_path):
    model, shape = models.ends_in_relu()
    for code in ("radix", "first-spike"):
        converted(model, shape, code).save(tmp_path / code)
        done = spikewright("export", code, "--to", "c", "-o", "firmware", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        assert f"{code} code" in (tmp_path / "firmware/snn.h").read_text()
