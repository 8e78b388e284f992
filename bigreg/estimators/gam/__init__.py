"""Generalised additive models: penalised splines and random effects, whose smoothness REML chooses."""
