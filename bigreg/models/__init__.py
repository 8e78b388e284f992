"""The fitting functions and their thin result objects."""
