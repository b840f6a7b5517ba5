"""The parts of the C export."""
