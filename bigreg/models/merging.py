"""Adding rows to a fit."""

from bigreg.models.estimated import EstimatedModel


class MergeMethods(EstimatedModel):
    """Adding rows to a fit."""
