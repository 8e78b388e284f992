"""The tables of a model's coefficients and columns."""
