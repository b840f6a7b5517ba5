"""The two papers' experiments, repeated beside their published figures."""
