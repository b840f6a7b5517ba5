"""Workers, ranks and progress: how work is spread and shown."""
