"""The monitor's compiled front end: from samples to beats with their features, and unreadable spans."""
