"""A model's prediction as an expression in SQL."""
