import numpy as np
import pytest
import torch
from helpers import normal
from torch import nn


@pytest.fixture(scope="session")
def problem():
    """A deep classifier that is trained, but not for long, with its data."""
    torch.manual_seed(0)
    x = normal(4000, 10)
    y = (np.sin(x[:, :4]) + 0.3 * x[:, 4:8] ** 2).argmax(axis=1)
    hidden = [layer for size in (10, 48, 48) for layer in (nn.Linear(size, 48), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(48, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.from_numpy(x[:3000])), torch.from_numpy(y[:3000])).backward()
        optimizer.step()
    return model, x[:3000], y[:3000], x[3000:], y[3000:]
