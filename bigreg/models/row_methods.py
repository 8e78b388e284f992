"""The methods that read a fit's rows again."""

from bigreg.models.estimated import EstimatedModel


class RowMethods(EstimatedModel):
    """The methods that read a fit's rows again."""
