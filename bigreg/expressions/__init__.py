"""An interpreter of R's expressions on Arrow batches, with the functions that formulas know."""
