"""Cross-validation of a glm or a gam, which is fitted again without each fold, in shared passes.

One pass finds each fold's working problem at the fit of all rows. Those of the other folds give a training
set's first step, which on many rows is its last.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import usable_rows
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Program, Reduction, Runner, once, together
from bigreg.engine.keyed import ByKey, by_key
from bigreg.errors import ModelError, OptionError
from bigreg.estimators.glm.families import Family
from bigreg.estimators.glm.fisher import FisherStep
from bigreg.estimators.glm.penalised import Penalised
from bigreg.estimators.irls import FEW_ROWS, Iterate, StepSums
from bigreg.expressions.values import Level
from bigreg.inference.distributions import ratio
from bigreg.inference.fit import Columns, Fit
from bigreg.lazy import cached_property
from bigreg.model.public import public
from bigreg.model.updating import same_rows
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.moments.recode import coded_columns
from bigreg.output.table import Table
from bigreg.selection.shrinkage.glm import glm_path
from bigreg.selection.shrinkage.methods import ShrinkagePath, Values
from bigreg.sources import Batch, numbered
from bigreg.storage import PathLike
from bigreg.validation.errors import fold_mean, training_sets
from bigreg.validation.folds import Folds, filled

if TYPE_CHECKING:
    import polars as pl

    from bigreg.output.canvas import Plot

_ONE_STEP = 1e-6  # The share of the held-out deviance by which stopping after one step may change it.


class HeldOutDeviance(Table):
    """A row for each candidate, with its deviance over all held-out rows."""

    def __init__(
        self, candidates: Columns, sums: np.ndarray, models: Sequence[Any], refit: Callable[[int], Any]
    ):
        """`sums` has a row for each fold: the deviance of each candidate, and then the weight."""
        self._refit, (mean, error) = refit, fold_mean(sums[:, :-1], sums[:, -1])
        explained = 1 - ratio(sums[:, :-1].sum(axis=0), models[0].estimate.deviance.null)
        columns = {"mean_deviance": mean, "mean_deviance_se": error, "deviance_explained": explained}
        title = f"{len(sums)}-fold cross-validation on {models[0].nobs:,} rows\n"
        note = "A deviance far above the null model's often comes of rare levels; lump() pools them."
        super().__init__(candidates | columns, title, [note] * bool((explained < -0.1).any()))

    @property
    def best(self) -> Any:
        """The candidate with the least deviance, fitted on all rows."""
        return self._refit(int(np.argsort(np.array(self["mean_deviance"], float), kind="stable")[0]))

    def tidy(self, mae: bool = False) -> "pl.DataFrame":
        """The table, as a frame."""
        if mae:
            raise OptionError("mae is for least squares; a glm's candidates compare by mean_deviance.")
        return self.to_polars()

    def plot(self, out: PathLike | None = None) -> "Plot":
        """Each candidate's deviance. `out` names a PNG, SVG or PDF file to write."""
        from bigreg.output.searches import validation_plot

        return validation_plot(self, out, "mean_deviance", "Mean deviance")


class RefittedValidation(HeldOutDeviance):
    """The held-out deviance of some formulas, whose fits on all rows are `models`. Its methods read rows."""

    def __init__(self, models: Sequence[Any], folds: Folds, runner: Runner) -> None:
        found = runner.run(together(*(_held_out(model, folds, runner.source.name) for model in models)))
        self.models, self.folds, self._names = tuple(models), found[0][0], list(found[0][1])
        each = [np.array([own[fold] for fold in self._names]) for _, own in found]
        sums = np.column_stack([*(own[:, 0] for own in each), each[0][:, -1]])
        super().__init__(
            {"formula": [model.formula for model in models]}, sums, models, self.models.__getitem__
        )

    @public()
    def score(self, *formulas: str, data: Any = None, **options: Unpack[Options]) -> HeldOutDeviance:
        """Compare formulas inside the first; by default those that were given, with no more reading."""
        if not formulas:
            return self
        models = [self.models[0].submodel(text, data=data, **options) for text in formulas]
        with self._runner(data, options) as runner:
            return RefittedValidation(models, self.folds, runner)

    @public()
    def ridge(
        self, penalty: Values = None, *, data: Any = None, **options: Unpack[Options]
    ) -> HeldOutDeviance:
        """Choose among penalties: by default, those of the path on all rows."""
        return self._shrunk("ridge", penalty, 0.0, data, options)

    @public()
    def lasso(
        self, penalty: Values = None, l1_ratio: float = 1.0, *, data: Any = None, **options: Unpack[Options]
    ) -> HeldOutDeviance:
        """As `ridge`, for the lasso and the elastic net."""
        return self._shrunk("lasso", penalty, l1_ratio, data, options)

    def _of_least_squares(self, *_: Any, **__: Any) -> Any:
        raise ModelError("This search is redone in each fold only for least squares; use lasso() or score().")

    subsets = step = pcr = pls = _of_least_squares

    def _shrunk(
        self, method: str, given: Values, l1_ratio: float, data: Any, options: Options
    ) -> HeldOutDeviance:
        model, *others = self.models
        if others or model.estimator.penalises:
            raise OptionError(
                f"{method} searches inside one formula without smooths; give cv just the largest."
            )
        spec, family, folds = model.spec, model.estimate.family, self.folds
        with self._runner(data, options) as runner:
            path = partial(glm_path, spec, family, method, l1_ratio=l1_ratio, name=runner.source.name)
            whole = ShrinkagePath(model, runner.run(path(given)))
            paths = {fold: path(whole.shrinkage.values, levels=model.estimate.levels) for fold in self._names}
            found = runner.run(by_key(paths, partial(folds.training, self._names), folds.columns))
            sums = runner.run(
                _deviances(model, folds, {fold: own.coefficients for fold, own in found.items()})
            )
        candidates = {name: whole[name] for name in ("penalty", "df")}
        return HeldOutDeviance(candidates, np.array(list(sums.values())), self.models, whole.at)

    def _runner(self, data: Any, options: Options) -> Runner:
        source = self.models[0].rows.open(data)
        runner = Runner(lambda: source if self.folds.column else numbered(source), Execution.of(**options))
        runner.keep(self.folds.columns)
        runner.run(same_rows(self.models[0], runner))
        return runner


def _held_out(model: Any, folds: Folds, name: str) -> Program[tuple[Folds, dict[Level, np.ndarray]]]:
    """The folds as they were dealt, and for each its deviance under the others' fit, and last its weight."""
    estimate, spec = model.estimate, model.spec
    point = Iterate(estimate.coding.levels, np.nan_to_num(estimate.coefficients))
    step = FisherStep(LeastSquares(spec), point, replace(estimate.family, estimated=False))
    folds, parts = yield from filled(folds, partial(_working_problems, step), name)
    solver = partial(_penalised, estimate) if model.estimator.penalises else _plain
    problem = Penalised(spec, step.family, point.levels, solver)
    others = training_sets([own.partial for own in parts.values()], step.plain.layout, Partial())
    total = sum(own.sums["deviance"] for own in parts.values())
    trials = {
        fold: problem.solved(point, StepSums(moments, {"deviance": total - own.sums["deviance"]}))
        for (fold, own), moments in zip(parts.items(), others, strict=True)
    }
    if model.nobs > FEW_ROWS:
        ends = {fold: trial.toward(1).coefficients for fold, trial in trials.items()}
        found = yield from _deviances(model, folds, {fold: own[:, None] for fold, own in ends.items()})
        # The cubic term that a step ignores shows in the held-out rows, and the others have as much of it.
        gaps = [
            found[fold][0] - _quadratic(parts[fold], estimate.coding, point, ends[fold]) for fold in parts
        ]
        if 3 * (len(parts) - 1) * np.abs(gaps).sum() <= _ONE_STEP * total:
            return folds, found
    programs = {fold: problem.minimum(trial) for fold, trial in trials.items()}
    trials = yield from by_key(programs, partial(folds.training, list(parts)), folds.columns)
    columns = {fold: trial.toward(1).coefficients[:, None] for fold, trial in trials.items()}
    return folds, (yield from _deviances(model, folds, columns))


def _working_problems(step: FisherStep, folds: Folds) -> Program[tuple[dict[Level, StepSums], list[int]]]:
    found = yield ByKey({}, folds.held_out, folds.columns, step)
    if not all(own.in_bounds for own in found.values()):
        raise ModelError("The fit lies on the edge of what its link allows; cross-validate another link.")
    parts = {fold: own for fold, own in found.items() if own.partial.counts.nobs}
    return parts, [own.partial.counts.nobs for own in parts.values()]


def _plain(_: Partial, fit: Fit) -> np.ndarray:
    return fit.coefficients


def _penalised(estimate: Any, moments: Partial, _: Fit) -> np.ndarray:
    """The smoothness stays that of all rows."""
    return replace(estimate, partial=moments, estimates=None).coefficients


def _quadratic(working: StepSums, coding: Coding, point: Iterate, end: np.ndarray) -> float:
    """The deviance at `end`, to second order about the `point` of a working problem."""
    matrix = coded_columns(working.partial, coding)
    before, after = (np.square(matrix @ np.append(-own, 1)).sum() for own in (point.coefficients, end))
    return working.sums["deviance"] + after - before


def _deviances(
    model: Any, folds: Folds, columns: Mapping[Level, np.ndarray]
) -> Program[dict[Level, np.ndarray]]:
    estimate = model.estimate
    programs = {
        fold: once(_Deviances(model.spec, estimate.family, estimate.coding, own))
        for fold, own in columns.items()
    }
    return by_key(programs, folds.held_out, folds.columns)


@dataclass(frozen=True, eq=False)
class _Deviances(Reduction[np.ndarray]):
    """The deviance under each column of coefficients, and then the rows' weight."""

    spec: Spec
    family: Family
    coding: Coding
    coefficients: np.ndarray

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns

    @property
    def width(self) -> int:
        return self.spec.width + self.coefficients.shape[1]

    @cached_property
    def _multiplier(self) -> Multiplier:
        return Multiplier.of(self.coding, self.coefficients)

    def start(self) -> np.ndarray:
        return np.zeros(self.coefficients.shape[1] + 1)

    def absorb(self, state: np.ndarray, batch: Batch) -> np.ndarray:
        if not len(rows := usable_rows(self.spec, batch.table, batch.origin)):
            return state
        observed, offset = self.family.observed(rows), 0.0 if rows.offset is None else rows.offset
        with np.errstate(all="ignore"):
            products = self._multiplier.times(Matrix.of(self.coding, rows)).T
            deviances = [
                self.family.deviance(observed, self.family.link.mean(own + offset)) for own in products
            ]
        return state + np.array([*deviances, observed.total(np.ones(len(rows)))])

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left + right
