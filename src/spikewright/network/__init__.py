"""Networks as plain data, and their stored format."""
