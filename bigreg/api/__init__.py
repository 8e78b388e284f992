"""The fitting functions, the classes of their results, and saving."""
