"""Robust covariances of the coefficients."""
