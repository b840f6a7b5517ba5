"""Readers that turn other frameworks' models into a `Network`."""
