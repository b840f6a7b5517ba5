"""The thesis's two float networks. Both return logits; the softmax is part of the loss."""

from collections import OrderedDict

from torch import nn

from spikewright.ecg.beats import BEAT_SAMPLES, CLASSES


def mlp(*, bias: bool = True, dropout: float = 0.0) -> nn.Sequential:
    """Table 1: five hidden layers of 64. The thesis gives it no dropout; here that goes before the readout."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    for number, inputs in enumerate((BEAT_SAMPLES, 64, 64, 64, 64), 1):
        layers |= {f"dense{number}": nn.Linear(inputs, 64, bias), f"relu{number}": nn.ReLU()}
    layers |= {"dropout": nn.Dropout(dropout), "readout": nn.Linear(64, len(CLASSES), bias)}
    return _initialised(layers)


def cnn(*, bias: bool = True, dropout: float = 0.0) -> nn.Sequential:
    """Table 2: three strided convolutions and a hidden layer of 32, with any dropout between them."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (inputs, outputs) in enumerate(((1, 8), (8, 16), (16, 32)), 1):
        layers |= {f"conv{number}": nn.Conv1d(inputs, outputs, 5, 2, bias=bias), f"relu{number}": nn.ReLU()}
    layers |= {
        "flatten": nn.Flatten(),
        "dropout": nn.Dropout(dropout),
        "dense": nn.Linear(640, 32, bias),
        "relu4": nn.ReLU(),
        "readout": nn.Linear(32, len(CLASSES), bias),
    }
    return _initialised(layers)


def _initialised(layers: OrderedDict[str, nn.Module]) -> nn.Sequential:
    """With the defaults of Keras, in which the thesis trained."""
    for layer in layers.values():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return nn.Sequential(layers)
