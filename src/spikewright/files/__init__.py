"""Tables, sample files, downloads, atomic writes and progress."""
