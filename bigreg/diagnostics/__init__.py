"""Residuals, influence, checks, plots and the report."""
