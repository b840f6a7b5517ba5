"""Networks that shuffle, join and slice their channels convert exactly, and with about their own weights."""

import random

import numpy as np
import pytest
import torch
from helpers import Wired, batch_norm, convert_roughly, normal, outputs, relative_error, with_few_levels
from torch import nn
from torch.nn import functional

import spikewright as sw
from spikewright.conversion.lowering import lower
from spikewright.conversion.merging import Relays
from spikewright.conversion.splitting import split_by_channels
from spikewright.importers.pytorch import import_module


def conv(inputs, channels, size=3, **options):
    return nn.Conv2d(inputs, channels, size, padding=size // 2, **options)


def after_a_stem(*layers):
    return nn.Sequential(conv(3, 16), nn.ReLU(), conv(16, 16), nn.ReLU(), *layers)


def beside(*branches):
    return Wired(lambda m, x: torch.cat([each(x) for each in m.branches], 1), branches=nn.ModuleList(branches))


def on_halves(*branches):
    def wiring(m, x):
        return torch.cat([each(half) for each, half in zip(m.branches, x.chunk(2, 1), strict=True)], 1)

    return Wired(wiring, branches=nn.ModuleList(branches))


def with_an_enlarged_input(m, x):
    return m.body(x) + functional.interpolate(x, scale_factor=2, mode="bilinear")


def gated_along_channels(m, x):
    return x * m.filter(x.mean((2, 3))[:, None]).sigmoid().view(len(x), -1, 1, 1)


MODELS = {
    "channel shuffle": lambda: after_a_stem(nn.ChannelShuffle(4), conv(16, 16), nn.ReLU(), conv(16, 2)),
    "pixel shuffle last": lambda: after_a_stem(conv(16, 12), nn.PixelShuffle(2)),
    "pixel shuffle": lambda: after_a_stem(conv(16, 18), nn.PixelShuffle(3), nn.PReLU(), conv(2, 3)),
    "pixel shuffle and shortcut": lambda: Wired(
        with_an_enlarged_input, body=after_a_stem(conv(16, 12), nn.PixelShuffle(2))
    ),
    "pixel unshuffle": lambda: after_a_stem(nn.PixelUnshuffle(2), conv(64, 4)),
    "rows as channels": lambda: after_a_stem(nn.Flatten(1, 2), nn.Conv1d(16 * 28, 4, 3)),
    "copied borders": lambda: after_a_stem(
        *(conv(16, 16, padding_mode=mode) for mode in ("reflect", "replicate", "circular"))
    ),
    "uneven pool": lambda: after_a_stem(nn.AdaptiveAvgPool2d((5, 7)), conv(16, 4)),
    "stacked": lambda: after_a_stem(Wired(lambda _, x: torch.stack(x.unbind(1)[:3], 1).repeat(1, 2, 1, 1)), conv(6, 4)),
    "channel attention": lambda: after_a_stem(Wired(gated_along_channels, filter=nn.Conv1d(1, 1, 3, padding=1))),
    "ghost": lambda: after_a_stem(
        beside(nn.Identity(), conv(16, 16, groups=16)), conv(32, 32, 5, groups=32), nn.SiLU(), conv(32, 4, 1)
    ),
    "mixed filters": lambda: after_a_stem(
        conv(16, 64, 1), nn.SiLU(), on_halves(*(conv(32, 32, n, groups=32) for n in (3, 5))), nn.SiLU(), conv(64, 4, 1)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_converts_with_about_its_own_weights(name):
    torch.manual_seed(0)
    model, x = MODELS[name](), normal(8, 3, 28, 30)
    expected = outputs(model, x)
    network = import_module(model, x)
    stages = lower(network, x, Relays.for_code(False, None))
    readouts = [y.reshape(len(x), -1) for stage, y in stages.activations(x) if stage.activation is None]
    assert relative_error(np.hstack(readouts)[:, stages.output_order], expected) < 1e-5
    assert stages.weight_count < 1.2 * network.weight_count
    snn = convert_roughly(model, x, task="regression", code="radix")
    assert relative_error(snn.run(x).logits, expected) < 0.03
    assert max(layer.error for layer in sw.diagnose(snn, x).values()) < 0.3
    snn = with_few_levels(snn, 7)
    assert np.array_equal(snn.run(x[:1]).logits, snn.run(x[:1], engine="tensor").logits)


def test_a_filter_along_many_channels_is_a_dense_layer():
    model = nn.Sequential(conv(1, 512, 1), nn.ReLU(), Wired(gated_along_channels, filter=nn.Conv1d(1, 1, 3, padding=1)))
    x = normal(2, 1, 2, 2)
    stages = lower(import_module(model, x), x, Relays.for_code(False, None))
    assert (
        max(p.kernel.weight.size * np.prod(p.kernel.size) for each in stages.stages for p in each.projections) <= 512**2
    )


def random_block(pick, channels):
    """It keeps the number of channels."""
    cut = pick(range(1, channels))
    return pick(
        [
            nn.SiLU(),
            nn.PReLU(channels),
            batch_norm(nn.BatchNorm2d, channels),
            nn.MaxPool2d(3, 1, 1),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.ZeroPad2d((1, 0, 0, 1)),
            nn.ChannelShuffle(2),
            conv(channels, channels, groups=pick([1, 2, channels])),
            beside(conv(channels, cut), conv(channels, channels - cut, 1)),
            Wired(lambda _, x: torch.cat([x[:, cut:], x[:, :cut].relu()], 1)),
            Wired(lambda _, x: x + torch.cat([x[:, :cut], x[:, : channels - cut]], 1)),
            Wired(lambda _, x: torch.cat([x[:, : channels // 2]] * 2, 1)),
            Wired(lambda _, x: x * x[:, cut : cut + 1].sigmoid()),
            Wired(lambda _, x: torch.cat([x, x.tanh()], 2)[:, :, ::2]),
            Wired(
                lambda m, x: x * m.gate(x.mean((2, 3))).sigmoid()[..., None, None], gate=nn.Linear(channels, channels)
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_splitting_keeps_what_a_random_network_computes(seed):
    torch.manual_seed(seed)
    pick, x = random.Random(seed).choice, normal(3, 6, 4, 5)
    model = nn.Sequential(*(random_block(pick, 6) for _ in range(7)))
    if seed % 4 == 0:
        model.append(Wired(lambda _, x: x.mean((1, 2, 3)).tanh()))
    split = split_by_channels(import_module(model, x))
    assert relative_error(split.run(x), outputs(model, x)) < 1e-5
