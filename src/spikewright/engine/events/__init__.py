"""The two engines for event graphs: a compiled stream, and a tensor reference that works in batch."""
