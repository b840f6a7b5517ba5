"""The model classes that users hold, and the shipped models."""
