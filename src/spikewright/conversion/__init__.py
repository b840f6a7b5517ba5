"""Passes that turn a float network into a spiking one."""
