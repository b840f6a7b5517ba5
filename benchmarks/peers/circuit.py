"""A converted network in PyTorch, around any framework's neurons. `networks.float_layers` describes it."""

import torch
from torch import nn
from torch.nn import functional


def constant(array):
    return nn.Parameter(torch.tensor(array, dtype=torch.float32), requires_grad=False)


class Currents(nn.Module):
    """A layer's input from the values of the layers before it. Shortcuts are plain multiplications."""

    def __init__(self, bias, kernels):
        super().__init__()
        self.bias, self.weights = constant(bias), nn.ParameterList(constant(weight) for _, weight, *_ in kernels)
        self.forms = [(source, *geometry) for source, _, *geometry in kernels]

    def forward(self, values):
        total = None
        for weight, (source, stride, padding, groups) in zip(self.weights, self.forms, strict=True):
            x = values[source]
            if total is not None and weight.shape[1:] == (1, 1, 1):
                total = total.addcmul_(x, weight[:, 0])
            elif total is not None:
                total += functional.conv2d(x, weight, None, stride, padding, 1, groups)
            elif weight.shape[1:] == x.shape[1:] and not any(padding):
                total = functional.linear(x.flatten(1), weight.flatten(1), self.bias)[:, :, None, None]
            else:
                total = functional.conv2d(x, weight, self.bias, stride, padding, 1, groups)
        return total


class Network(nn.Module):
    """The first layer's currents and the readout are computed once for a sample, not in every step."""

    def __init__(self, case, fire):
        super().__init__()
        *hidden, self.readout = (Currents(*each) for each in case["layers"])
        self.hidden, self.steps, self.fire = nn.ModuleList(hidden), case["steps"], fire

    def logits(self, rates):
        return self.readout({len(self.hidden): rates}).flatten(1)


class ByLayer(Network):
    """All steps go through a convolution at once. `fire(currents)` takes and gives (steps, samples, ...)."""

    def forward(self, x):
        drive = self.hidden[0]([x])
        values = [x, self.fire(drive.expand(self.steps, *drive.shape)).flatten(0, 1)]
        for layer in self.hidden[1:]:
            values.append(self.fire(layer(values).unflatten(0, (self.steps, -1))).flatten(0, 1))
        return self.logits(values[-1].unflatten(0, (self.steps, -1)).mean(0))


class ByStep(Network):
    """`fire(currents, potentials)` gives one step's spikes and the next potentials."""

    def __init__(self, case, fire, wrap=lambda step: step):
        super().__init__(case, fire)
        self.wrapped_step, self.starts = wrap(self.step), {}

    def step(self, drive, potentials, total):
        values, updated = [None], []
        for index, layer in enumerate(self.hidden):
            spikes, potential = self.fire(layer(values) if index else drive, potentials[index])
            values.append(spikes)
            updated.append(potential)
        return updated, total + spikes

    def forward(self, x):
        if (form := (x.shape, x.stride())) not in self.starts:
            values = [x]
            for layer in self.hidden:
                values.append(layer(values))
            self.starts[form] = [torch.full_like(each, 0.5) for each in values[1:]]
        drive, potentials = self.hidden[0]([x]), self.starts[form]
        total = torch.zeros_like(potentials[-1])
        for _ in range(self.steps):
            potentials, total = self.wrapped_step(drive, potentials, total)
        return self.logits(total / self.steps)
