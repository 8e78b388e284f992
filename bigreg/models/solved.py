"""Least squares on transformed rows, where the triangle is kept and cannot be coded anew."""

from dataclasses import dataclass

import numpy as np

from bigreg.linalg.solve import Tolerance
from bigreg.models.accuracy import AccuracyMethods
from bigreg.models.estimated import EstimatedModel


@dataclass(frozen=True, eq=False, repr=False)
class SolvedModel(AccuracyMethods, EstimatedModel):
    """Its `partial` holds only the counts and the levels."""

    factor: np.ndarray  # The square triangle of the transformed [X y].
    tolerance: Tolerance
