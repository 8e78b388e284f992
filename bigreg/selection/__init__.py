"""Pure functions from a factor to sub-models and shrunken ones."""
