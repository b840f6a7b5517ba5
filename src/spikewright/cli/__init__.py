"""The `spikewright` command. Commands import the library when they run, to keep `--help` quick."""
