"""Small networks that between them use every supported layer and way of joining layers."""

import torch
from helpers import Wired, batch_norm
from hypothesis import assume
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F


def residual():
    def wiring(m, x):
        x = m.relu(m.norm(m.stem(x)))
        x = m.relu(20 * m.second(m.relu(m.first(x))) + x)
        y = m.down(x)
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 7, 7))
        return m.head(F.relu(y, inplace=True).mean((2, 3)))

    convs = {"stem": nn.Conv2d(3, 6, 3, padding=1), "down": nn.Conv2d(6, 20, 3, 2, 1)}
    convs |= {name: nn.Conv2d(6, 6, 3, padding=1) for name in ("first", "second")}
    return Wired(wiring, **convs, norm=batch_norm(nn.BatchNorm2d, 6), relu=nn.ReLU(), head=nn.Linear(20, 4)), (3, 9, 8)


def norm_after_relu():
    layers = [
        nn.Conv1d(2, 5, 3),
        nn.ReLU(),
        batch_norm(nn.BatchNorm1d, 5),
        nn.Conv1d(5, 7, 4, padding="same"),
    ]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), batch_norm(nn.BatchNorm1d, 77), nn.Linear(77, 3)), (2, 13)


def pools():
    layers = [
        nn.Conv2d(1, 4, 3),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ReLU(),
        nn.Conv2d(4, 18, 3, padding=2),
        nn.ReLU6(),
    ]
    layers += [nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(2), nn.Conv2d(18, 5, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(5, 3)), (
        1,
        11,
        11,
    )


def depthwise():
    layers = [
        nn.Conv2d(2, 24, 1),
        nn.ReLU6(),
        nn.Conv2d(24, 24, 3, 2, 1, groups=24),
        nn.ReLU6(),
        nn.Conv2d(24, 8, 1),
    ]
    layers += [nn.Conv2d(8, 12, (1, 3), padding=(0, 2), dilation=2, groups=4), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 3)), (2, 7, 6)


def branches():
    def wiring(m, x):
        x = (x.permute(0, 2, 1) - 0.5) / 2
        joined = torch.cat([m.short(x).relu(), m.long(x).clamp(min=0), x], dim=1)
        features = torch.cat([F.relu(m.mix(joined)).transpose(1, 2).flatten(1), x[:, 0, :3]], dim=1)
        return m.head(features)

    convs = {"short": nn.Conv1d(3, 2, 1), "long": nn.Conv1d(3, 4, 5, padding=2), "mix": nn.Conv1d(9, 3, 3, 3)}
    return Wired(wiring, **convs, head=nn.Linear(12, 2)), (10, 3)


def convolutions_in_a_row():
    layers = [nn.Conv1d(1, 3, 3, padding=1), nn.Conv1d(3, 4, 3, padding=1), nn.ReLU()]
    layers += [nn.AvgPool1d(3, 2, 1, count_include_pad=False), nn.Conv1d(4, 2, 2)]
    return nn.Sequential(*layers), (1, 12)


def flat_input():
    def wiring(m, x):
        x = F.relu(m.conv(x.view(x.size(0), 1, 4, 5)))
        x = F.relu(m.dense(x.view(-1, 18))).reshape(-1, 2, 6)
        return m.rows(F.relu(m.again(x))).squeeze()

    parts = {
        "conv": nn.Conv2d(1, 3, 3),
        "dense": nn.Linear(18, 12),
        "again": nn.Conv1d(2, 3, 3),
        "rows": nn.Linear(4, 1),
    }
    return Wired(wiring, **parts), (20,)


def sequence():
    def wiring(m, x):
        x = m.second(F.relu(m.first(1 - x))).relu()
        return m.head(x.mean(1) + x.sum(1) / 9).squeeze(1)

    return Wired(wiring, first=nn.Linear(4, 6), second=nn.Linear(6, 5), head=nn.Linear(5, 1)), (7, 4)


def flattened_pools():
    def wiring(m, x):
        x = F.relu(m.conv(x)).flatten(2)
        return m.head(torch.cat([x.max(-1)[0], x.mean(2)], dim=1))

    return Wired(wiring, conv=nn.Conv2d(1, 3, 2), head=nn.Linear(6, 2)), (1, 4, 3)


def pools_without_relu():
    layers = [nn.MaxPool1d(2), nn.Conv1d(1, 4, 3), nn.MaxPool1d(2), batch_norm(nn.BatchNorm1d, 4), nn.ReLU()]
    layers += [nn.Conv1d(4, 3, 1), nn.MaxPool1d(2, 1), nn.BatchNorm1d(3), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(9, 3)), (1, 20)


def bottlenecks():
    """MobileNetV2's blocks: narrow sums without an activation between wide layers."""

    def block():
        layers = [nn.Conv2d(8, 48, 1), nn.ReLU6(), nn.Conv2d(48, 48, 3, padding=1, groups=48), nn.ReLU6()]
        return nn.Sequential(*layers, nn.Conv2d(48, 8, 1))

    def wiring(m, x):
        x = m.stem(x)
        for each in m.blocks:
            x = x + each(x)
        return m.head(F.relu(m.last(x)).mean((2, 3)))

    parts = {"stem": nn.Conv2d(1, 8, 1), "last": nn.Conv2d(8, 32, 1), "head": nn.Linear(32, 30)}
    return Wired(wiring, blocks=nn.ModuleList(block() for _ in range(3)), **parts), (1, 3, 3)


def preactivation():
    def wiring(m, x):
        x = m.stem(x)
        for each in m.convs:
            x = x + each(F.relu(x))
        return m.head(F.relu(x).flatten(1))

    convs = nn.ModuleList(nn.Conv1d(24, 24, 3, padding=1) for _ in range(4))
    return Wired(wiring, stem=nn.Conv1d(1, 24, 3), convs=convs, head=nn.Linear(96, 3)), (1, 6)


def ends_in_relu():
    return nn.Sequential(nn.Linear(5, 70), nn.ReLU(), nn.Linear(70, 3), nn.ReLU()), (5,)


ALL = [residual, norm_after_relu, pools, depthwise, branches, convolutions_in_a_row, flat_input, ends_in_relu]
ALL += [sequence, flattened_pools, pools_without_relu]
WITHOUT_MAX_POOLS = [build for build in ALL if build not in (pools, flattened_pools, pools_without_relu)]


@st.composite
def generated_networks(draw):
    channels, height, width = shape = draw(st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 21)))
    layers = []
    for _ in range(draw(st.integers(1, 4))):
        groups = draw(st.sampled_from([each for each in (1, 1, 2, 3, channels) if channels % each == 0]))
        count = groups * draw(st.sampled_from([1, 1, 2, 3, 5, 8, 16, 17, 40] if groups < 4 else [1, 2]))
        size, stride, padding, dilation = (
            draw(st.tuples(st.integers(*limits), st.integers(*limits))) for limits in ((1, 4), (1, 3), (0, 3), (1, 3))
        )
        height, width = (
            (length + 2 * padding[axis] - dilation[axis] * (size[axis] - 1) - 1) // stride[axis] + 1
            for axis, length in enumerate((height, width))
        )
        assume(height > 0 and width > 0)
        layers += [nn.Conv2d(channels, count, size, stride, padding, dilation, groups), nn.ReLU()]
        channels = count
        if min(height, width) > 1 and (pool := draw(st.sampled_from([None, None, nn.MaxPool2d, nn.AvgPool2d]))):
            layers.append(pool(2))
            height, width = height // 2, width // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, draw(st.integers(1, 70)))), shape
