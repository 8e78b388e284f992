"""Mergeable second moments of working problems, and the passes that accumulate them."""
