"""Reading ECG recordings."""
