"""The compiled engine for the rate code."""
