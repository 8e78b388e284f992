"""From a formula and batches to usable rows, keys and the model matrix."""
