"""Tables, sample files, downloads and safe writes."""
