"""The class of every fitted model. Each method is a function in its feature's folder, imported late."""

from typing import TYPE_CHECKING, Any, ClassVar

from bigreg.errors import suggestion
from bigreg.lazy import Deferred
from bigreg.model.estimate import Estimate, NoMethodError
from bigreg.model.estimator import Estimator
from bigreg.model.fitted import Fitted
from bigreg.output.table import Table
from bigreg.tables import coefficients

if TYPE_CHECKING:
    import polars as pl

    from bigreg.api import saving
    from bigreg.diagnostics import checks, influence
    from bigreg.diagnostics import report as reporting
    from bigreg.diagnostics.plots import plot as plotting
    from bigreg.estimators import instruments
    from bigreg.estimators.absorbed import estimate as absorbed
    from bigreg.estimators.gam import tables as additive
    from bigreg.interpretation import compare as comparing
    from bigreg.interpretation import effects as effects_of
    from bigreg.interpretation import margins as margins_of
    from bigreg.model import merging, updating
    from bigreg.monitoring import drift as drifting
    from bigreg.prediction import accuracy as measuring
    from bigreg.prediction import calibration as calibrating
    from bigreg.prediction import predict as predicting
    from bigreg.selection import anova as term_tests
    from bigreg.selection import searches
    from bigreg.selection.shrinkage import methods as paths
    from bigreg.selection.subsets import methods as best_subsets
    from bigreg.sql import prediction as sql
    from bigreg.tables import columns
else:
    saving = Deferred("bigreg.api.saving")
    checks = Deferred("bigreg.diagnostics.checks")
    influence = Deferred("bigreg.diagnostics.influence")
    plotting = Deferred("bigreg.diagnostics.plots.plot")
    reporting = Deferred("bigreg.diagnostics.report")
    absorbed = Deferred("bigreg.estimators.absorbed.estimate")
    additive = Deferred("bigreg.estimators.gam.tables")
    instruments = Deferred("bigreg.estimators.instruments")
    comparing = Deferred("bigreg.interpretation.compare")
    effects_of = Deferred("bigreg.interpretation.effects")
    margins_of = Deferred("bigreg.interpretation.margins")
    merging = Deferred("bigreg.model.merging")
    updating = Deferred("bigreg.model.updating")
    drifting = Deferred("bigreg.monitoring.drift")
    sql = Deferred("bigreg.sql.prediction")
    measuring = Deferred("bigreg.prediction.accuracy")
    calibrating = Deferred("bigreg.prediction.calibration")
    predicting = Deferred("bigreg.prediction.predict")
    term_tests = Deferred("bigreg.selection.anova")
    best_subsets = Deferred("bigreg.selection.subsets.methods")
    searches = Deferred("bigreg.selection.searches")
    paths = Deferred("bigreg.selection.shrinkage.methods")
    columns = Deferred("bigreg.tables.columns")

# What users of R, statsmodels and scikit-learn reach for, and the call that gives it here.
_HABITS = {
    **dict.fromkeys(["params", "coefficients", "coef_", "coefs", "intercept_"], "coef()"),
    **dict.fromkeys(["bse", "se", "pvalues", "tvalues", "coeftable", "summary2"], "tidy()"),
    **dict.fromkeys(
        [
            *("rsquared", "rsquared_adj", "r_squared", "r2", "aic", "bic", "AIC", "BIC", "llf", "logLik"),
            *(
                "deviance",
                "null_deviance",
                "ssr",
                "sigma",
                "scale",
                "df_resid",
                "df_residual",
                "df_model",
                "fvalue",
            ),
        ],
        "glance()",
    ),
    **dict.fromkeys(
        [
            *("resid", "residuals", "resid_pearson", "resid_deviance", "rstandard", "rstudent", "hatvalues"),
            *("cooks_distance", "get_influence"),
        ],
        "augment()",
    ),
    **dict.fromkeys(["fitted", "fittedvalues", "fitted_values", "get_prediction"], "predict()"),
    **dict.fromkeys(["f_test", "t_test", "wald_test", "linearHypothesis"], "wald()"),
    **dict.fromkeys(["anova_lm", "Anova", "compare_f_test", "compare_lr_test"], "anova(), or bigreg.anova"),
    **dict.fromkeys(
        ["get_robustcov_results", "HC0_se", "HC1_se", "HC2_se", "HC3_se", "robust"], "with_vcov()"
    ),
    **dict.fromkeys(["get_margeff", "avg_slopes"], "marginal_effects()"),
    "conf_int": "confint()",
    "cov_params": "vcov()",
    "fixef": "effects()",
    "score": "accuracy()",
    "fit": "the model as it is, for it is fitted already",
    "partial_fit": "extend()",
}


class Model(Fitted):
    """A fitted model. It is immutable and holds no rows.

    What it can do follows from the parts of its estimate; a method that lacks one says so.
    """

    _classes: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls, kind: str = "") -> None:
        Model._classes[kind] = cls

    @classmethod
    def of(cls, estimator: Estimator, estimate: Estimate, *fields: Any, **named: Any) -> Any:
        """The model with these fields, under the class that is documented for its kind of estimate."""
        return cls._classes.get(estimate.kind, Model)(estimator, estimate, *fields, **named)

    @property
    def formula(self) -> str:
        return self.spec.formula.text

    @property
    def call(self) -> str:
        """The call that makes this model, as R would print it."""
        return coefficients.call_of(self)

    @property
    def nobs(self) -> int:
        """The number of rows that the fit used."""
        return self.estimate.counts.nobs

    @property
    def run(self) -> dict[str, int]:
        """What the fit read, and what became of the rows."""
        return self.rows.run.report(self.nobs, self.estimate.counts.n_missing)

    @property
    def separated(self) -> "pl.DataFrame":
        """The levels and cells that a glm set aside as predicted perfectly: `term`, `level` and `n_rows`."""
        import polars as pl

        return pl.DataFrame(
            self.estimate.separated(), {"term": str, "level": str, "n_rows": int}, orient="row"
        )

    @property
    def steps(self) -> Table:
        """How `step` or `prune` arrived at this model."""
        from bigreg.selection.searches import steps

        return steps(self)

    # Estimates
    summary = coefficients.summary
    tidy = coefficients.tidy
    glance = coefficients.glance
    coef = coefficients.coef
    confint = coefficients.confint
    vcov = coefficients.vcov
    with_vcov = coefficients.with_vcov
    standardized = columns.standardized
    effects = absorbed.effects
    smooths = additive.smooths
    first_stage = instruments.first_stage
    instrument_tests = instruments.instrument_tests
    save = saving.save

    # Meaning
    marginal_effects = effects_of.marginal_effects
    margins = margins_of.margins
    contrast = effects_of.contrast

    # Tests and selection
    anova = term_tests.anova
    drop1 = searches.drop1
    add1 = searches.add1
    wald = coefficients.wald
    vif = columns.vif
    condition_indices = columns.condition_indices
    correlations = columns.correlations
    partial_correlations = columns.partial_correlations
    prune = searches.prune
    step = searches.step
    subsets = best_subsets.subsets
    ridge = paths.ridge
    lasso = paths.lasso
    pcr = paths.pcr
    pls = paths.pls
    submodel = updating.submodel
    update = updating.update
    extend = merging.extend

    # Rows and checks
    predict = predicting.predict
    model_matrix = predicting.model_matrix
    accuracy = measuring.accuracy
    calibration = calibrating.calibration
    drift = drifting.drift
    to_sql = sql.to_sql
    augment = influence.augment
    influential = influence.influential
    breusch_pagan = checks.breusch_pagan
    durbin_watson = checks.durbin_watson
    jarque_bera = checks.jarque_bera
    loocv = checks.loocv
    boxcox = checks.boxcox
    residual_quantiles = checks.residual_quantiles
    diagnose = checks.diagnose
    report = reporting.report
    plot = plotting.plot

    # What the package maketables reads
    __maketables_stat__ = comparing.maketables_statistic
    _maketables_coefficients = comparing.maketables_coefficients
    __maketables_coef_table__ = property(lambda self: self._maketables_coefficients())
    __maketables_depvar__ = property(lambda self: self.spec.response.label)
    __maketables_fixef_string__ = property(lambda self: "+".join(self.__maketables_stat__("effects")) or None)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            names = dir(type(self))
            if name.startswith("_") or name in names:  # Python's own probes, and a property that failed.
                return object.__getattribute__(self, name)
            offered = (known for known in names if not known.startswith("_") and known not in dir(Fitted))
            ending = f"; use {_HABITS[name]}." if name in _HABITS else suggestion(name, offered, shown=60)
            raise NoMethodError(f"{type(self).__name__} has no {name!r}{ending}")

    def __repr__(self) -> str:
        return str(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()

    def _overview(self) -> Table:
        return coefficients.overview(self)


class LinearModel(Model, kind="lm"):
    """A least-squares fit, as `lm` gives it."""


class GeneralisedModel(Model, kind="glm"):
    """A maximum-likelihood fit, as `glm` gives it."""


class AdditiveModel(Model, kind="gam"):
    """A penalised fit, as `gam` gives it."""


class RobustModel(Model, kind="rlm"):
    """An M-estimate, as `rlm` gives it."""


class AbsorbedModel(Model, kind="absorbed"):
    """What `lm` gives for `y ~ x | firm + year`: the coefficients of x, as with a dummy for each level."""


class AutoregressiveModel(Model, kind="ar1"):
    """What `lm(ar1=True)` gives. Its tests take `rho` as known, and `sigma` is that of the innovations."""

    @property
    def rho(self) -> float:
        """The correlation of neighbouring errors."""
        return self.estimate.statistics()["rho"]
