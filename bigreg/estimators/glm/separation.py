"""When a likelihood has no maximum: it lies at infinite coefficients, or on an edge of the family.

Separation is shown, not guessed from large coefficients. A fit is refused once a direction is found that
moves rows only toward outcomes that lie at infinity, and is accepted only once its steps have stopped
moving such rows, which under separation they never do.
"""

from dataclasses import dataclass

import numpy as np

from bigreg.errors import ConvergenceError, SeparationError
from bigreg.estimators.glm.families import Family, Observed
from bigreg.estimators.irls import Trial
from bigreg.inference.fit import Fit
from bigreg.linalg.solve import Tolerance, solve
from bigreg.linalg.triangular import column_norms

# A direction separates if its wrong moves are at most this share of its right ones. The others are enough
# when the iteration has stalled, or has lost a column.
_SEPARATES, _SEPARATES_IF_STALLED, _SEPARATES_IF_LOST = 1e-9, 1e-6, 1e-4
_AT_REST = 0.01  # Under separation some row moves by its working residual, which is at least 1/37.
_SPENT = 1e-8  # A step that gains this share of one row's deviance has nothing left to find.
_MARGINAL = 1e3  # A pivot within this factor of aliasing may cross over as the weights change.


def signs(
    family: Family, observed: Observed, offset: np.ndarray | None, point: np.ndarray, step: np.ndarray
) -> dict[str, float]:
    """The peaks that a `SeparationCheck` reads, from how far the point and the last step move each row.

    For each: the furthest that it takes a row toward an outcome at an asymptote, and the furthest that it
    moves one in any other way. "edging" is the largest share of its way to an edge that the step took a row.
    """
    if observed.weights is not None:
        point, step = point * (observed.weights > 0), step * (observed.weights > 0)
    low, high = family.link.asymptotes
    side = np.subtract(observed.y >= high, observed.y <= low, dtype=float)
    between = None if side.all() else 1 - abs(side)
    peaks: dict[str, float] = {}
    for name, move in {"point": point, "step": step}.items():
        signed = side * move
        against = -signed.min()
        if between is not None:
            stray = between * move
            against = max(against, stray.max(), -stray.min())
        peaks |= {f"{name} toward": float(signed.max()), f"{name} against": float(against)}
    if edges := family.edges:
        eta = point if offset is None else point + offset
        peaks["edging"] = max(float(np.fmax.reduce(abs(step / (eta - edge)), initial=0)) for edge in edges)
    return peaks


def at_rest(trial: Trial, family: Family) -> bool:
    """Whether the step to this trial took no row far toward infinity or an edge."""
    far = 0.2 if family.link_name in ("log", "logit") else _AT_REST  # Their residuals there are at least 1.
    return not (trial.found.peaks.get("step toward", 0.0) > far or _exceeds(trial, "edging"))


@dataclass(frozen=True, eq=False)
class SeparationCheck:
    """Follows the trials from one start. The weights of the `first` are still moderate."""

    family: Family
    response: str
    first: Fit

    def check_mean(self, mean: float) -> None:
        family = self.family
        if (
            self.first.coding.intercept
            and family.variance_name != "constant"
            and mean in family.link.asymptotes
        ):
            raise SeparationError(
                f"The response {self.response} is {mean:g} in every usable row, so no finite coefficients "
                "fit it best; check the response and the subset."
            )

    def check(self, trial: Trial, base: Trial | None) -> None:
        """Refuse a fit that this trial shows to have no maximum."""
        if base and base.step is not None and _separates(trial, "step", _SEPARATES):
            raise self.separation(base.step)
        if trial.point and _separates(trial, "point", _SEPARATES):
            raise self.separation(trial.point.coefficients)
        if _spent(trial) and _exceeds(trial, "edging"):
            raise self._edge()

    def lost_columns(self, trial: Trial, base: Trial | None) -> bool:
        """Whether a sound column has become aliased, because the rows that tell it apart have no weight."""
        first = self.first
        if trial.fit.solution.rank >= first.solution.rank:
            return False
        if base and base.step is not None and _separates(trial, "step", _SEPARATES_IF_LOST):
            raise self.separation(base.step)
        strict = Tolerance(_MARGINAL * first.tolerance.rounding, _MARGINAL * first.tolerance.floor)
        return trial.fit.solution.rank < solve(first.factor, strict, first.counts.nobs).rank

    def diagnosis(self, last: Trial) -> ConvergenceError | None:
        """Why the iteration stalled at this trial, if the trial shows it."""
        # Rows that keep moving at no gain are fitted perfectly as far as floats can tell.
        adrift = _spent(last) and _exceeds(last, "step toward")
        if last.step is not None and (adrift or _separates(last, "step", _SEPARATES_IF_STALLED)):
            return self.separation(last.step)
        return self._edge() if _exceeds(last, "edging") else None

    def _edge(self) -> ConvergenceError:
        return ConvergenceError(
            f"The fit did not converge: it runs into the edge of the means that the {self.family.name} "
            "family allows, where standard errors do not hold; try another link."
        )

    def separation(self, direction: np.ndarray) -> SeparationError:
        coding = self.first.coding
        sizes = abs(direction) * column_norms(self.first.factor[:, :-1])
        running = [column for column in np.argsort(-sizes).tolist() if sizes[column] > 1e-6 * sizes.max()]
        running = [column for column in running if column >= coding.intercept] or running
        names = ", ".join(coding.names[column] for column in sorted(running[:5]))
        more = f" and {len(running) - 5:,} more" if len(running) > 5 else ""
        return SeparationError(
            f"The data show separation: {self.response} is predicted perfectly in some or all rows, so there "
            f"is no finite estimate for {names}{more}; leave out the term or those rows, or merge rare "
            "levels."
        )


def _exceeds(trial: Trial, peak: str) -> bool:
    return trial.found.peaks.get(peak, 0.0) > _AT_REST


def _spent(trial: Trial) -> bool:
    return trial.decrement < _SPENT * trial.found.sums["deviance"] / trial.fit.counts.nobs


def _separates(trial: Trial, direction: str, share: float) -> bool:
    toward, against = (trial.found.peaks.get(f"{direction} {way}", 0.0) for way in ("toward", "against"))
    return toward > _AT_REST and against <= share * toward
