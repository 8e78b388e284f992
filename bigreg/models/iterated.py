"""What `glm` and `rlm` share."""

from numbers import Integral, Real

from bigreg.design.spec import Spec
from bigreg.errors import FormulaError, OptionError
from bigreg.passes.reweighting import Limits


def limits_of(max_iterations: int, tolerance: float | None) -> Limits:
    """Check a user's choice of when to stop."""
    if isinstance(max_iterations, bool) or not isinstance(max_iterations, Integral) or max_iterations < 1:
        raise OptionError(f"max_iterations must be a whole number of at least 1, not {max_iterations!r}.")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance <= 0.01):
        raise OptionError(f"tolerance must be above 0 and at most 0.01, such as 1e-7, not {tolerance!r}.")
    return Limits(int(max_iterations), None if tolerance is None else float(tolerance))


def refuse_absorbed(function: str, spec: Spec) -> None:
    if spec.formula.absorbed:
        effects = " + ".join(":".join(f"factor({label})" for label in term) for term in spec.formula.absorbed)
        raise FormulaError(
            f"{function} cannot absorb the effects after |, which only lm does; give them as terms, as in "
            f"... + {effects}."
        )
