"""Converting to the rate code: thresholds, calibration, steps and early exit."""
