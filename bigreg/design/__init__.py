"""Batches to numeric blocks: variables, levels, bases and contrasts."""
