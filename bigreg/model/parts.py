"""The optional parts of an estimate. An analysis names those that it needs, so that a refusal can say why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    description: str  # Completes "This needs ...".


COEFFICIENTS = Part("one set of coefficients")
COVARIANCE = Part("standard errors")
SCORES = Part("scores of independent rows")
INTERVALS = Part("standard errors for its predictions")
NOISE = Part("a law for the errors of new rows")
RESIDUALS = Part("residuals that estimate independent, additive errors")
LEAST_SQUARES = Part("the residuals of ordinary least squares")
SUMS_OF_SQUARES = Part("sums of squares for its terms")
DEVIANCE = Part("a deviance")
LEVERAGE = Part("each row's leverage")
INFLUENCE = Part("the change of its fit when a row is left out")
MOMENTS = Part("the least-squares moments of all its columns")
SMOOTHS = Part("the smooth terms of a gam")
MERGEABLE = Part("moments that merge")
