"""Converting to the first-spike and radix codes: ranges, levels and integer weights."""
