"""The functions that make models."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from bigreg.api import collections as collections  # Its classes are those of two kinds of estimate.
from bigreg.api.model import Model
from bigreg.covariance.kinds import ErrorKind, FitOptions
from bigreg.design.key_columns import bare_names, columns_read
from bigreg.design.preparing import keys_by, open_data, prepare
from bigreg.engine import Execution, Options, Runner
from bigreg.errors import OptionError, check_choice
from bigreg.estimators.linear import Linear
from bigreg.expressions.basis import Basis
from bigreg.model.estimator import Estimator, estimate_on
from bigreg.model.fitted import OwnErrors, checked, covariance_program
from bigreg.model.parts import DEVIANCE
from bigreg.model.public import public
from bigreg.model.row_set import RowSet
from bigreg.sources import Source
from bigreg.storage import PathLike


@public()
def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    refine: bool = False,
    ar1: bool = False,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit a linear model as R's `lm` does, in one pass and in memory that does not grow with the rows.

    `data` is a path, folder, glob, URL or a list of them, a frame, an iterable of frames, or
    `bigreg.scan(...)`. `weights` and `subset` are R expressions. `contrasts` maps factors to
    "treatment", "sum", "helmert" or "poly". Transforms that learn from the data, such as `poly`, cost
    earlier passes over their own columns, unless `basis` is a model that has learned them.

    `y ~ x | firm + year` absorbs effects, and `y ~ x | d ~ z` or `y ~ x | firm | d ~ z` instruments d by z.
    `cbind(y1, y2) ~ x` gives a mapping from each response to its model. `ar1=True` lets the errors follow a
    first-order autoregression in the order of the rows. `refine=True` corrects the coefficients to the limit
    of float64, in one more pass.

    `vcov`, `cluster_by`, `lags` and `time` give the model robust errors, as `with_vcov` does. The other
    options are `scheduler`, `cache`, `memory`, `scratch` and `progress`.
    """
    check_choice("refine", refine, (False, True))
    check_choice("ar1", ar1, (False, True))
    return fit(
        Linear(refine, ar1), formula, open_data(formula, data), weights, subset, contrasts, basis, options
    )


@public()
def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    variance: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    start: Model | None = None,
    max_iterations: int = 200,
    tolerance: float | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit a generalised linear model as R's `glm` does, in memory that does not grow with the rows.

    `family` is "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial",
    "quasipoisson", "quasi" with a `variance`, "tweedie" with a `power`, or "negative_binomial", whose `theta`
    is estimated unless it is given. `link` is one of R's, by default the family's own.
    A binomial response is 0 or 1, a condition, text with two levels of which the second is the success,
    a proportion with the trials as `weights`, or `cbind(successes, failures)`.

    Each iteration is a pass. Large data starts from the fit of a sample, and then takes two to four.
    The fit has converged when the fitted values are within `tolerance` of their limit, as a share of the
    residuals: by default 1e-6, or 1e-10 up to 100,000 rows. Otherwise it raises `ConvergenceError`, or
    `SeparationError` if numbers predict some outcomes perfectly. Levels and cells that do are set aside, and
    listed in `separated`. `start` is an earlier fit of the formula, from which to begin.

    The other arguments are those of `lm`.
    """
    from bigreg.estimators.glm.estimator import Glm
    from bigreg.estimators.glm.families import Family
    from bigreg.estimators.irls import TOLERANCE, Limits

    if start is not None:
        if not isinstance(start, Model) or DEVIANCE not in start.estimate.parts:
            raise OptionError("start must be a model that glm has fitted; bigreg.load reads a saved one.")
        tolerance = TOLERANCE if tolerance is None else tolerance
    chosen = Family.of(family, link, variance, power=power, theta=theta)
    estimator = Glm(chosen, Limits.of(max_iterations, tolerance), start.estimate if start else None)
    return fit(estimator, formula, open_data(formula, data), weights, subset, contrasts, basis, options)


@public()
def gam(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    variance: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    max_iterations: int = 200,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit a generalised additive model as mgcv does, with the smoothness of its terms chosen by REML.

    `s(x, k = 10)` is a cubic regression spline with `k` knots at quantiles of the rows. `by =` multiplies it
    by a number, or gives each level of a factor its own, and `bs = "cc"` makes it cyclic. `s(g, bs = "re")`
    gives random intercepts. A Gaussian response takes the passes of `lm` with splines, and other families
    those of `glm`, whose arguments these are.
    """
    from bigreg.estimators.gam.estimator import Gam
    from bigreg.estimators.glm.families import Family
    from bigreg.estimators.irls import Limits

    estimator = Gam(
        Family.of(family, link, variance, power=power, theta=theta), Limits.of(max_iterations, None)
    )
    return fit(estimator, formula, open_data(formula, data), weights, subset, contrasts, basis, options)


@public()
def rlm(
    formula: str,
    data: Any,
    psi: str = "huber",
    *,
    k: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    max_iterations: int = 500,
    tolerance: float | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fit a linear model that resists outliers in the response, as `MASS::rlm` does.

    `psi` is "huber" or "bisquare", and `k` its tuning constant, by default 1.345 or 4.685. The scale is the
    exact MAD of the residuals, and `weights` are inverse variances. One pass fits least squares, and each
    iteration near the solution takes one more. The other arguments are those of `glm`.
    """
    from bigreg.estimators.irls import Limits
    from bigreg.estimators.rlm.estimator import Rlm
    from bigreg.estimators.rlm.psi import Psi

    estimator = Rlm(Psi.of(psi, k), Limits.of(max_iterations, tolerance))
    return fit(estimator, formula, open_data(formula, data), weights, subset, contrasts, basis, options)


@public()
def lm_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    **options: Unpack[Options],
) -> collections.GroupModels:
    """Fit a linear model to each group of rows, as R's `split` and `lm` do, in one pass.

    `by` gives one or several columns or expressions, whose columns `.` leaves out. Each group has its own
    levels. Unlike in R, transforms such as `poly` learn from the rows of all groups, so that coefficients
    compare. The other arguments are those of `lm`. Memory grows with the groups, and not with the rows.
    """
    from bigreg.estimators.groups.estimator import LinearByGroup

    source = open_data(formula, data)
    keys = keys_by(by, source)
    return fit(LinearByGroup(keys), formula, source, weights, subset, contrasts, basis, options, keys.columns)


@public()
def glm_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    family: str = "gaussian",
    link: str | None = None,
    *,
    variance: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    max_iterations: int = 200,
    **options: Unpack[Options],
) -> collections.GroupModels:
    """Fit a `glm` to each group of rows, as `lm_by` does an `lm`. The groups share their passes.

    A group whose fit fails, as by separation, is listed in `failed` with the reason.
    """
    from bigreg.estimators.glm.estimator import Glm
    from bigreg.estimators.glm.families import Family
    from bigreg.estimators.groups.members import EachGroup
    from bigreg.estimators.irls import Limits

    member = Glm(Family.of(family, link, variance, power=power, theta=theta), Limits.of(max_iterations, None))
    source = open_data(formula, data)
    keys = keys_by(by, source)
    estimator = EachGroup(member, keys)
    return fit(estimator, formula, source, weights, subset, contrasts, basis, options, keys.columns)


def load(path: PathLike) -> Model:
    """Read a model that `save` wrote. A damaged file, or one from a newer bigreg, is refused."""
    from bigreg.api.saving import read

    return Model.of(**read(path))


def fit(
    estimator: Estimator,
    formula: str,
    source: Source,
    weights: str | None,
    subset: str | None,
    contrasts: Mapping[str, str] | None,
    basis: Model | None,
    options: Mapping[str, Any],
    reserved: Sequence[str] = (),
) -> Any:
    """The model that an estimator gives for a user's arguments. `.` leaves out the columns `reserved`."""
    kind = ErrorKind.of(options) or ErrorKind()
    with Runner(lambda: source, Execution.among(options)) as runner:
        keys = kind.resolved(source.column_names()).keys
        source.expect_codes(bare_names(keys))
        clusters = columns_read(keys)
        runner.keep([*clusters, *reserved])
        source.schema(clusters)  # Refuses an unknown column before the fit.
        spec = prepare(formula, runner, weights, subset, basis_of(basis), reserved).with_contrasts(contrasts)
        if kind.robust:
            runner.keep(spec.columns)
        estimate, profile = estimate_on(runner, estimator, spec)
        model = Model.of(
            estimator, checked(estimate), RowSet.of(source, runner.read, profile), OwnErrors(kind)
        )
        if kind.robust:
            runner.run(covariance_program(model, runner))
    return model


def basis_of(model: Model | None) -> Basis | None:
    """What the transforms of the model given as `basis=` learned."""
    if not isinstance(model, Model | None):
        raise OptionError(
            f"basis must be a fitted model, not a {type(model).__name__}; bigreg.load reads one."
        )
    return None if model is None else model.spec.basis
