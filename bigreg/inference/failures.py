"""The ways in which an iterated fit has no answer."""

from bigreg.errors import ModelError


class ConvergenceError(ModelError):
    """The iterations of a fit did not settle."""


class SeparationError(ConvergenceError):
    """Some outcomes are predicted perfectly, so the likelihood has no maximum at finite coefficients."""
