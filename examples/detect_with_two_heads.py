"""Train a LeakyReLU detector that gives a shape's class and its box, convert it, and compare the two's hits."""

import torch
from torch import nn

import spikewright as sw

torch.manual_seed(0)
rows, columns = torch.meshgrid(torch.linspace(-1, 1, 24), torch.linspace(-1, 1, 24), indexing="ij")


def pictures(count):
    """Each has a square, a disc or a ring. Its box is a centre and a half width."""
    kind, centre, reach = torch.randint(3, (count,)), torch.rand(count, 2) - 0.5, 0.25 + 0.25 * torch.rand(count, 1)
    down, across = (
        (places - centre[:, axis, None, None]) / reach[..., None] for axis, places in enumerate([rows, columns])
    )
    radius = torch.hypot(down, across)
    shapes = torch.stack([torch.maximum(down.abs(), across.abs()) < 1, radius < 1, (radius - 0.8).abs() < 0.2])
    return (
        shapes[kind, torch.arange(count), None] + 0.2 * torch.randn(count, 1, 24, 24),
        kind,
        torch.hstack([centre, reach]),
    )


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(block(1, 12), block(12, 24), block(24, 32), nn.Flatten())
        self.kind, self.box = nn.Linear(288, 3), nn.Linear(288, 3)

    def forward(self, x):
        features = self.body(x)
        return self.kind(features), self.box(features)


model, steps = Detector(), 400
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
for _ in range(steps):
    x, kind, box = pictures(32)
    scores, found = model(x)
    optimizer.zero_grad()
    (nn.functional.cross_entropy(scores, kind) + 3 * nn.functional.l1_loss(found, box)).backward()
    optimizer.step()
    schedule.step()

snn = sw.convert(model, pictures(200)[0])
x, kind, box = pictures(3000)


def hits(outputs):
    """The share with the right class, and a box whose intersection over union with the true one is over a half."""
    scores, found = map(torch.as_tensor, outputs)
    low = torch.maximum(found[:, :2] - found[:, 2:], box[:, :2] - box[:, 2:])
    high = torch.minimum(found[:, :2] + found[:, 2:], box[:, :2] + box[:, 2:])
    shared = (high - low).clamp(min=0).prod(1)
    overlap = shared / (4 * found[:, 2] ** 2 + 4 * box[:, 2] ** 2 - shared)
    return ((scores.argmax(1) == kind) & (overlap > 0.5)).float().mean()


print(f"hits: spiking {hits(snn.run(x).outputs):.2%}, float {hits(model.eval()(x)):.2%}")
