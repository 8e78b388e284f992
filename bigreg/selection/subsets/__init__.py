"""The best subsets of terms."""
