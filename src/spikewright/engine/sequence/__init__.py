"""The engines for networks that live in time."""
