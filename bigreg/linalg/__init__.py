"""The triangular factor: absorb rows, merge, move columns, decide rank, solve."""
