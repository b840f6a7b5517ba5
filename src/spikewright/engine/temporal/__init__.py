"""The two engines for the first-spike and radix codes: `tensor` steps neurons, and `compiled` needs no steps."""
