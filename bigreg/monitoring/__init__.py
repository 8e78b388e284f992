"""Looking at data: what its columns hold, and how that differs from what a fit saw."""
