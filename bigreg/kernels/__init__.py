"""Compiled loops over rows, which run without the GIL. numba is loaded when the first one is called."""
