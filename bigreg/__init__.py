"""Regression on data larger than memory, with R's answers."""

__version__ = "0.1.0"
