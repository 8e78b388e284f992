"""Tests of terms, searches among the models inside a fit, and shrinkage."""
