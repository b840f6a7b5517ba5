"""The monitor's compiled loops, in the part of Python that `engine.portable` describes. They also become its C."""
