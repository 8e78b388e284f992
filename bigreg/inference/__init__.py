"""Pure functions from a factor to tables of plain columns."""
