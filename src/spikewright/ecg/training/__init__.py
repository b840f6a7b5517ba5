"""Training the heartbeat models. These modules import PyTorch."""
