"""Train a small network on a made-up problem, convert it, and write its report."""

from pathlib import Path

import torch
from torch import nn

import spikewright as sw

torch.manual_seed(0)
x = torch.randn(6000, 2)
y = (x.norm(dim=1) > 1.2).long()  # inside or outside a circle
model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for rows in torch.randint(5000, (300, 128)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()

snn = sw.convert(model, x[:600])
result = sw.evaluate(snn, x[5000:], y[5000:])
print(f"{snn.timesteps} steps: spiking {result.confusion.accuracy:.1%}, float {result.ann_confusion.accuracy:.1%}")
snn.save("circle.safetensors")
Path("circle.html").write_text(sw.report.network_page(snn, x[5000:], y[5000:]), "utf-8")
