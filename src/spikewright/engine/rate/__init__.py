"""The two engines for the rate code: `tensor` is the definition, and `compiled` is quick."""
