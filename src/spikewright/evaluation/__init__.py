"""Metrics, operation counts and energy."""
