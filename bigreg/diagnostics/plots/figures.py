"""The questions whose answers are a model's plots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.design.spec import Spec
from bigreg.diagnostics import top_rows
from bigreg.diagnostics.generalised import is_discrete
from bigreg.diagnostics.plots import panels
from bigreg.diagnostics.plots.density import MAX_POINTS, Cloud, Panels, axis_limits, clouds, normal_quantiles
from bigreg.diagnostics.top_rows import Top, located
from bigreg.engine import Runner, known, together
from bigreg.errors import DataError, ModelError, OptionError, suggestion
from bigreg.inference.coefficients import coefficient_tests, confidence_limits
from bigreg.interpretation.averages import AskedRows
from bigreg.interpretation.events import event_figure, event_terms
from bigreg.interpretation.margins import interaction_margins
from bigreg.lazy import cached_property
from bigreg.linalg.triangular import column_norms
from bigreg.model.estimate import Estimate
from bigreg.model.parts import (
    INFLUENCE,
    NOISE,
)
from bigreg.moments.recode import coded_columns
from bigreg.output.charts import calibration_figure, correlation_figure, interval_figure
from bigreg.output.figures import require_matplotlib
from bigreg.output.scatter import Label, Scatter, scatter_figure
from bigreg.prediction.calibration import binned
from bigreg.prediction.outcomes import Observer
from bigreg.scoring.influence import RANKINGS
from bigreg.scoring.measures import Question, Totals
from bigreg.scoring.scorer import Scored
from bigreg.tables.columns import column_moments, data_moments

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot

_LABELLED, _BINS = 3, 50
_LINK_SCALES = {"identity": "{}", "logit": "log odds of {}", "inverse": "1 / {}", "1/mu^2": "1 / {}²"}
_PANELS, _MOST_PANELS, _NAMES = 9, 36, 40  # Unless terms are named, those of most weight are shown.


class NothingToPlot(ModelError):
    """The model has no term that this kind of plot can show."""


@dataclass(frozen=True, eq=False)
class Pictures:
    """A method for each kind of plot, named after it."""

    estimate: Estimate
    covariance: Any  # The model's own `Covariance`, if the plot needs one.
    runner: Runner
    chosen: Sequence[str] | None = None
    level: float = 0.95
    held_out: Spec | None = None  # That of the rows, if they are not the fit's.
    rows: AskedRows | None = None  # For margins.

    def draw(self, kind: str) -> Question["Plot"]:
        """The plot of one of the `KINDS`."""
        return getattr(self, kind)()

    def __post_init__(self) -> None:
        require_matplotlib()

    def diagnostics(self) -> Question["Plot"]:
        """R's four, or the three that need no leverage. For a discrete response those three are of bins."""
        estimate, leverage = self.estimate, INFLUENCE in self.estimate.parts
        if not estimate.scale > 0:
            raise NothingToPlot("The fit is perfect, so it has no residuals to plot.")
        wanted = panels.Residuals(estimate.scale, leverage)
        bins, found, outliers, influential = yield from together(
            self._bins() if is_discrete(self._family) else known(None),
            clouds(wanted, estimate.counts.nobs),
            self._labels(wanted),
            self._labels(wanted, "cooks_d") if leverage else known(None),
        )
        residual, _, spread = map(_scatter, found[:3], outliers)
        normal = normal_quantiles(found[1])
        # A row's normal quantile is that of the point with its value.
        ranked = [(np.interp(y, *normal["points"].T[::-1]), y, text) for _, y, text in outliers[1]]
        residuals, fitted = f"{'Weighted r' if estimate.spec.weighted else 'R'}esiduals", "Fitted values"
        scaled, zero = "Standardised residuals", (0.0, 0.0)
        scatters = [
            residual("Residuals against fitted", fitted, residuals, line=zero),
            Scatter("Normal Q-Q", "Normal quantiles", scaled, **normal, labels=ranked, trend=False),
            spread("Scale and location", fitted, f"√|{scaled}|"),
        ]
        if bins:
            scatters = binned_panels(bins, estimate.noise)
        if leverage:
            last = _scatter(found[3], influential[3])
            scatters.append(
                last("Residuals against leverage", "Leverage", scaled, line=zero, cook_rank=estimate.fit.rank)
            )
        return scatter_figure(scatters)

    def terms(self) -> Question["Plot"]:
        """What each predictor adds to the mean fit, with its band. One in an interaction has its margins."""
        lone = [
            label
            for label, names in self._only_interacting.items()
            if self.chosen is None or names & set(self.chosen)
        ]
        taken = {name for label in lone for name in self._only_interacting[label]}
        rest = replace(self, chosen=self.chosen and [name for name in self.chosen if name not in taken])
        effects = panels.PartialResiduals([])
        if not lone or (rest.chosen if self.chosen else self._predictors):
            effects = yield from rest._effects(whole=False)
        shown = [effect.predictor for effect in effects.effects]
        labels = [*(own.terms[0].label for own in shown), *lone[:_PANELS]]
        assert self.rows
        found, margins = yield from together(
            clouds(effects, self.estimate.counts.nobs) if shown else known([]),
            self.rows.asking(together(*(interaction_margins(self.rows, own, self.level) for own in labels))),
        )
        bare = [partial(Scatter, limits=c.limits, curve=c.curve, trend=False, line=(0, 0)) for c in found]
        plain = self._named(effects, bare, f"Effect on {self._link_scale}")
        drawn = [m.draw if m else own for m, own in zip_longest(margins, plain) if m or own]
        if not drawn:
            raise NothingToPlot("The model has no term that this plot can show.")
        return scatter_figure(drawn)

    def partial_residuals(self) -> Question["Plot"]:
        """The same with the residuals added."""
        effects = yield from self._effects(whole=False)
        name = "Effect + residual" + f", in {self._link_scale}" * (self._link_scale != self._response)
        return scatter_figure(self._named(effects, (yield from self._scatters(effects)), name))

    def fit(self) -> Question["Plot"]:
        """The fitted curve with both bands. Other columns are at their means, and the rows moved to match."""
        alone = (
            len(self._predictors) == 1 and not self.estimate.spec.formula.offsets and not self._interacting
        )
        effects, many = (yield from self._effects(whole=True)), self.estimate.counts.nobs > MAX_POINTS
        found = [partial(scatter, trend=many) for scatter in (yield from self._scatters(effects))]
        return scatter_figure(self._named(effects, found, self._response + ("" if alone else ", adjusted")))

    def added_variable(self) -> Question["Plot"]:
        """The response against each column, both less their fit on the others."""
        fit, places = self.estimate.fit, self._columns(_PANELS, _MOST_PANELS)
        names = [fit.coding.names[column] for column in fit.solution.kept[places]]
        wanted = panels.AddedVariables.of(fit, self.estimate.row_scorer(), places)
        found = yield from self._scatters(wanted, "cooks_d")
        return scatter_figure(
            [
                scatter(name, f"{name} | others", f"{self._response} | others", line=(0.0, slope))
                for scatter, name, slope in zip(found, names, wanted.slopes, strict=True)
            ]
        )

    def observed(self) -> Question["Plot"]:
        if is_discrete(self._family):
            bins = yield from self._bins()
            means = np.array([bins["predicted"], bins["observed"], bins["std_error"]])
            return calibration_figure(f"Calibration of {self._response}", means, "", [])
        (scatter,) = yield from self._scatters(panels.Observations())
        return scatter_figure(
            [scatter("Observed against predicted", "Predicted", self._response, line=(0, 1))]
        )

    def correlations(self) -> Question["Plot"]:
        fit = self.estimate.fit
        columns = fit.solution.kept[self._columns(_NAMES)]
        shown = np.append(0, columns + 1 - fit.coding.intercept)
        matrix = (yield from column_moments(self.estimate)).correlations()[np.ix_(shown, shown)]
        names = [self._response, *(fit.coding.names[c] for c in columns)]
        return correlation_figure(names, matrix, f"Correlations{self._share(len(columns))}")

    def coefficients(self) -> Question["Plot"]:
        fit = self.estimate.fit
        columns = fit.solution.kept[self._columns(_NAMES, 5 * _NAMES)]
        limits = np.array(list(confidence_limits(fit, self.covariance, self.level).values()))[:, columns]
        names = [fit.coding.names[c] for c in columns]
        title = f"Coefficients{self._share(len(names))}, {100 * self.level:g}% intervals"
        return known(interval_figure(names, fit.coefficients[columns], limits, title))

    def events(self) -> Question["Plot"]:
        return known(event_figure(self.estimate, self.covariance, self.level, self.chosen, self._link_scale))

    def _share(self, shown: int) -> str:
        total = self.estimate.fit.solution.rank - self.estimate.coding.intercept
        return f" ({shown:,} of {total:,})" if shown < total else ""

    @property
    def _response(self) -> str:
        return self.estimate.spec.response.label

    @cached_property
    def _family(self) -> Any:
        return self.estimate.scorer().family

    @property
    def _link_scale(self) -> str:
        link = self._family.link_name if self._family else "identity"
        return _LINK_SCALES.get(link, link + "({})").format(self._response)

    def _rows(self) -> Question[int]:
        rows = (yield Totals(_count)) if self.held_out else self.estimate.counts.nobs
        if not rows:
            raise DataError(
                f"No row of {self.runner.source.name} has both the response and all the predictors."
            )
        return int(rows)

    def _bins(self) -> Question[Any]:
        observer, rows = (
            Observer.like_fit(self.held_out or self.estimate.spec, self._family),
            (yield from self._rows()),
        )
        return (yield from observer.observing(binned(observer, min(int(rows**0.4) + 1, _BINS))))

    @cached_property
    def _predictors(self) -> list[panels.Predictor]:
        return panels.predictors(self.estimate.coding)

    @cached_property
    def _interacting(self) -> set[str]:
        return {
            label
            for term in self.estimate.coding.terms
            if len(term.variables) > 1
            for label in term.variables
        }

    @cached_property
    def _only_interacting(self) -> dict[str, set[str]]:
        """A variable for each number without a term of its own, as in s(x, by = g), and its two names."""
        met = {own.name for own in self._predictors}
        met |= {label for term, _ in event_terms(self.estimate) for label in term.variables}
        variables = [v for v in self.estimate.coding.variables.values() if v.kind == "number"]
        found = {
            v.columns[0]: v.label
            for v in variables
            if len(v.columns) == 1 and met.isdisjoint([v.label, *v.columns])
        }
        return {label: {label, name} for name, label in found.items()}

    def _effects(self, whole: bool) -> Question[panels.PartialResiduals]:
        """With `whole`, the effects are added to the mean fit, with any prediction band."""
        estimate, fit = self.estimate, self.estimate.fit
        summary = estimate.moments or (yield from data_moments(estimate))
        coded, b = coded_columns(summary, fit.coding)[:, :-1], np.nan_to_num(fit.coefficients)
        noise = estimate.noise if whole and NOISE in estimate.parts else None
        means = coded[0] / np.sqrt(summary.factor.weights.sum())
        spreads = [column_norms(coded[1:, p.columns] @ b[p.columns, None])[0] for p in self._predictors]
        names = [(p.name, *(term.label for term in p.terms)) for p in self._predictors]
        shown = [self._predictors[number] for number in self._pick(names, spreads, _PANELS, _MOST_PANELS)]
        effects = []
        for predictor in shown:
            own = np.isin(np.arange(len(means)), predictor.columns)
            held = means * ~own if whole else -means * own * estimate.spec.formula.intercept
            effects.append(panels.Effect.of(fit, self.covariance, predictor, held, self.level, noise))
        return panels.PartialResiduals(effects)

    def _named(
        self, shown: panels.PartialResiduals, scatters: Sequence[partial[Scatter]], y_name: str
    ) -> list[Scatter]:
        return [
            scatter(self._title(p), p.name, y_name, levels=p.levels, dates=p.dates)
            for scatter, p in zip(scatters, (effect.predictor for effect in shown.effects), strict=True)
        ]

    def _title(self, predictor: panels.Predictor) -> str:
        labels = [term.label for term in predictor.terms]
        return " + ".join(labels) + (", less its interactions" if self._interacting & set(labels) else "")

    def _columns(self, usual: int, most: int | None = None) -> list[int]:
        """Places among the columns that are not aliased: those of the named terms, or of the largest t."""
        fit, first = self.estimate.fit, int(self.estimate.coding.intercept)
        coding, kept = fit.coding, fit.solution.kept[first:]
        sizes = abs(coefficient_tests(fit, self.covariance)["statistic"][kept])
        names = [(coding.names[column], coding.terms[coding.assign[column]].label) for column in kept]
        return [first + number for number in self._pick(names, sizes, usual, most)]

    def _pick(self, names: Sequence[Sequence[str]], sizes: Any, usual: int, most: int | None) -> list[int]:
        if not names:
            raise NothingToPlot("The model has no term that this plot can show.")
        if self.chosen is None:
            return sorted(np.argsort(-np.asarray(sizes), kind="stable")[:usual].tolist())
        offered = dict.fromkeys(name for aliases in names for name in aliases)
        for name in self.chosen:
            if name not in offered:
                raise OptionError(f"This plot has no term {name!r}{suggestion(str(name), offered)}")
        picked = [number for number, aliases in enumerate(names) if set(aliases) & set(self.chosen)]
        if most and len(picked) > most:
            raise OptionError(
                f"This plot shows up to {most} at a time, not {len(picked):,}; name fewer terms."
            )
        return picked

    def _scatters(self, wanted: Panels, by: str = "student_resid") -> Question[list[partial[Scatter]]]:
        rows = yield from self._rows()
        found = yield from together(clouds(wanted, rows), self._labels(wanted, by))
        return list(map(_scatter, *found))

    def _labels(self, wanted: Panels, by: str = "student_resid") -> Question[list[list[Label]]]:
        """For each panel, the places and the names of the rows that stand out."""
        size = RANKINGS[by] if INFLUENCE in self.estimate.parts and not self.held_out else _residual_size
        found = yield from located(Top(_LABELLED, size, wanted.coordinates), self.runner.source)
        texts = top_rows.places(found, self.runner.source)
        return [
            [(x, y, text) for (x, y), text in zip(places, texts, strict=True)]
            for places in found["places"].swapaxes(0, 1)
        ]


def held_out_figure(estimate: Estimate, spec: Spec, runner: Runner) -> Question["Plot"]:
    """Observed against predicted, for rows that are not the fit's."""
    return Pictures(estimate, None, runner, held_out=spec).observed()


def binned_panels(bins: dict[str, Any], dispersion: float) -> list[Scatter]:
    """The means of bins of the fitted values, with a band of two standard errors about the model."""
    x, y, reach = bins["predicted"], bins["observed"], 2 * bins["std_error"]

    def panel(title: str, name: str, values: np.ndarray, *curve: np.ndarray) -> Scatter:
        limits = axis_limits(np.sort(x), 0), axis_limits(np.sort(np.append(values, curve[0])), 0)
        points, band = np.column_stack([x, values]), np.column_stack([x, *curve])
        return Scatter(title, "Mean fitted value", name, limits, points, curve=band, trend=False)

    return [
        panel("Binned residuals", "Mean residual", y - x, 0 * x, reach),
        panel("Calibration", "Mean response", y, x, reach),
        panel(
            "Binned dispersion",
            "Variance / the family's",
            np.nan_to_num(bins["dispersion"]),
            dispersion + 0 * x,
            0 * x,
        ),
    ]


def _count(scored: Scored) -> int:
    return len(scored.rows)


def _residual_size(scored: Scored) -> np.ndarray:
    return abs(scored.deviance_residuals)


def _scatter(cloud: Cloud, labels: Sequence[Label]) -> partial[Scatter]:
    """A panel that still lacks its names."""
    return partial(
        Scatter,
        limits=cloud.limits,
        points=cloud.points,
        counts=cloud.counts,
        curve=cloud.curve,
        labels=labels,
    )
