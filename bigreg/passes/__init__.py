"""The reductions and row maps that the engine runs."""
