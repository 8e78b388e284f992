"""Rows under a fitted model, from which every pass after the fit starts."""
