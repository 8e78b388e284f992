"""Each public feature as a call and as a command, with the fastest library that does the same."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Command, Contender, Job, Python
from benchmarks.peers import GLUM, POLARS_DS, PYFIXEST, feols_absorbing, glum_fit, lin_reg, scan
from benchmarks.workloads import API, COMMAND

MODEL = "model.bigreg"  # The shape's least-squares fit, which the sweep leaves in the scratch folder.


@dataclass(frozen=True)
class Case:
    """What a feature is tried on. `{name}` in a command stands for the attribute."""

    job: Job

    @property
    def data(self) -> str:
        return self.job.path

    @property
    def formula(self) -> str:
        return self.job.formula

    @property
    def terms(self) -> str:
        return self.formula.removeprefix("y ~ ")

    @property
    def out(self) -> str:
        return str(Path(self.job.scratch, "out"))

    @property
    def model(self) -> str:
        return str(Path(self.job.scratch, MODEL))

    @property
    def fit(self) -> Any:
        import bigreg

        return bigreg.load(self.model)


@dataclass(frozen=True)
class Feature:
    """`call` takes the bigreg module and a case. One that `reads` no rows is timed at one size alone."""

    name: str
    call: Callable[[Any, Case], object]
    command: str = ""
    peer: Python | None = None
    reads: bool = True
    prepare: Callable[[Job], None] | None = None

    @property
    def contenders(self) -> list[Contender]:
        ours: list[Contender] = [Python(API, self._run, ["bigreg.api.fitting", "polars"], self.prepare)]
        if self.command:
            ours.append(Command(COMMAND, self._arguments))
        return [*ours, self.peer] if self.peer else ours

    def _run(self, job: Job) -> Answer:
        import bigreg

        self.call(bigreg, Case(job))
        return None

    def _arguments(self, job: Job) -> list[str]:
        return [word.replace("{", "{0.").format(Case(job)) for word in shlex.split(self.command)]


def _glum_logistic(job: Job) -> None:
    glum_fit(job, "binomial", response="event")


def _polars_ds_by_firm(job: Job) -> None:
    scan(job).group_by("firm").agg(lin_reg(["x1"])).collect()


def _polars_predict(job: Job) -> None:
    import polars as pl

    effects = (pl.col(name).replace_strict({"L000001": 1.0}, default=0.0) for name in job.data.levels)
    fitted = pl.sum_horizontal(*(0.5 * pl.col(name) for name in job.data.numbers), *effects)
    scan(job).select(fitted=fitted).sink_parquet(Path(job.scratch, "out.parquet"), compression="uncompressed")


def _pyfixest(effects: list[str], vcov: Any) -> Python:
    def run(job: Job) -> None:
        feols_absorbing(job, vcov, effects)

    return replace(PYFIXEST, run=run)


def _in_memory(library: str) -> Feature:
    frames: dict[str, Any] = {}

    def load(job: Job) -> None:
        if job.path not in frames:
            frame = scan(job).collect()
            frames[job.path] = frame.to_pandas() if library == "pandas" else frame

    return Feature(f"{library}-frame", lambda b, c: b.lm(c.formula, frames[c.data]), prepare=load)


def _fitting(name: str, formula: str, flags: str = "", peer: Python | None = None, **options: Any) -> Feature:
    function = options.pop("function", "lm")

    def call(bigreg: Any, case: Case) -> object:
        return getattr(bigreg, function)(formula.format(terms=case.terms), case.data, **options).tidy()

    return Feature(name, call, f"fit '{formula}' {{data}} {flags}", peer)


def _errors(name: str, flags: str, peer: Python | None = None, **options: Any) -> Feature:
    """With the fit, as the peer cannot leave it out."""
    return Feature(
        name, lambda b, c: b.lm(c.formula, c.data).tidy(**options), f"fit {{formula}} {{data}} {flags}", peer
    )


def _plot(kind: str) -> Feature:
    command = f"plot {{model}} --kind {kind} -o {{out}}.png"
    return Feature(f"plot-{kind}", lambda b, c: c.fit.plot(kind, out=f"{c.out}.png"), command)


_ALL = "y ~ {terms}"
_LOGISTIC: dict[str, Any] = {"flags": "--family binomial", "function": "glm", "family": "binomial"}
_asking = partial(Feature, reads=False)
_FEATURES = (
    _fitting("lm", _ALL, peer=POLARS_DS),
    _fitting(
        "weights", _ALL, "--weights '1 + firm' --subset 'firm > 1'", weights="1 + firm", subset="firm > 1"
    ),
    _fitting("transforms", "log(y) ~ {terms} + poly(firm, 3) + I(x1 > 0)"),
    _fitting("splines", "y ~ {terms} + ns(x1^3, 5)"),
    _fitting("interactions", "y ~ {terms} + x1 * factor(firm %% 20)"),
    _fitting("levels", "y ~ {terms} + factor(firm)"),
    _fitting("refine", _ALL, "--refine", refine=True),
    _fitting("ar1", _ALL, "--ar1", ar1=True),
    _fitting("absorbed", "y ~ {terms} | firm", peer=_pyfixest(["firm"], "iid")),
    _fitting(
        "glm",
        "event ~ {terms}",
        "--family binomial",
        replace(GLUM, run=_glum_logistic),
        function="glm",
        family="binomial",
    ),
    _fitting("absorbed-glm", "event ~ {terms} | firm", **_LOGISTIC),
    _fitting("slopes", "y ~ x1 | firm[x2]"),
    _fitting("instruments", "y ~ x1 | firm | x2 ~ I(x2 + x3) + x4"),
    _fitting("responses", "cbind(y, event) ~ {terms}"),
    _fitting("gam", "y ~ s(x1) + s(x2) + x3", function="gam"),
    _fitting("lump", "y ~ {terms} + lump(firm, n = 5)"),
    _fitting("tweedie", _ALL, "--family tweedie --power 1.5", function="glm", family="tweedie", power=1.5),
    _fitting(
        "glm-by",
        "event ~ x1",
        "--family binomial --by firm%%10",
        function="glm_by",
        family="binomial",
        by="firm%%10",
    ),
    _fitting("rlm", _ALL, "--psi huber", function="rlm"),
    _fitting(
        "by", "y ~ x1", "--by firm", replace(POLARS_DS, run=_polars_ds_by_firm), function="lm_by", by="firm"
    ),
    _in_memory("polars"),
    _in_memory("pandas"),
    Feature("split", lambda b, c: b.lm(c.formula, b.split(c.data, 0.8, seed=1)[0])),
    Feature("inspect", lambda b, c: str(b.inspect(c.data)), "inspect {data}"),
    Feature("describe", lambda b, c: b.describe(c.data), "describe {data}"),
    Feature(
        "cv-glm",
        lambda b, c: b.cv(f"event ~ {c.terms}", c.data, family="binomial").tidy(),
        "cv 'event ~ {terms}' {data} --family binomial",
    ),
    Feature("cv", lambda b, c: b.cv(c.formula, c.data).tidy(), "cv {formula} {data}"),
    Feature("cv-mae", lambda b, c: b.cv(c.formula, c.data).tidy(mae=True), "cv {formula} {data} --mae"),
    Feature("cv-lasso", lambda b, c: b.cv(c.formula, c.data).lasso(), "cv {formula} {data} --search lasso"),
    _errors("hc1", "--vcov HC1", _pyfixest([], "HC1"), vcov="HC1"),
    _errors("hc3", "--vcov HC3", vcov="HC3"),
    _errors("clusters", "--cluster-by firm", _pyfixest([], {"CRV1": "firm"}), cluster_by="firm"),
    _errors("driscoll-kraay", "--vcov DK --time firm", vcov="DK", time="firm"),
    _errors("hac", "--vcov HAC", vcov="HAC"),
    Feature(
        "predict",
        lambda b, c: c.fit.predict(c.data, out=f"{c.out}.parquet"),
        "predict {model} {data} -o {out}.parquet",
        Python("polars", _polars_predict, ["polars"]),
    ),
    Feature(
        "intervals",
        lambda b, c: c.fit.predict(c.data, interval="prediction", keep=["firm"], out=f"{c.out}.csv"),
        "predict {model} {data} --interval prediction --keep firm -o {out}.csv",
    ),
    Feature(
        "augment", lambda b, c: c.fit.augment(out=f"{c.out}.parquet"), "augment {model} -o {out}.parquet"
    ),
    Feature("model_matrix", lambda b, c: c.fit.model_matrix(out=f"{c.out}.parquet")),
    Feature("accuracy", lambda b, c: c.fit.accuracy(c.data), "accuracy {model} {data}"),
    Feature("calibration", lambda b, c: c.fit.calibration(c.data), "calibration {model} {data}"),
    Feature("drift", lambda b, c: c.fit.drift(c.data), "drift {model} {data}"),
    Feature("marginal_effects", lambda b, c: c.fit.marginal_effects(), "marginal-effects {model}"),
    Feature("margins", lambda b, c: c.fit.margins("x1"), "margins {model} --term x1"),
    Feature("residuals", lambda b, c: str(c.fit.summary(residuals=True)), "summary {model} --residuals"),
    *(
        Feature(method, lambda b, c, method=method: getattr(c.fit, method)())
        for method in ("influential", "loocv", "breusch_pagan", "durbin_watson", "jarque_bera", "boxcox")
    ),
    Feature("diagnose", lambda b, c: c.fit.diagnose(), "diagnose {model}"),
    Feature("report", lambda b, c: c.fit.report(f"{c.out}.html"), "report {model} -o {out}.html"),
    *map(_plot, ("diagnostics", "terms", "partial_residuals", "added_variable")),
    _asking("summary", lambda b, c: str(c.fit.summary()), "summary {model}"),
    _asking("anova", lambda b, c: c.fit.anova(type=2), "anova {model} --type 2"),
    _asking("drop1", lambda b, c: c.fit.drop1(), "drop1 {model}"),
    _asking("wald", lambda b, c: c.fit.wald("x1 = 0"), "wald {model} 'x1 = 0'"),
    _asking("contrast", lambda b, c: c.fit.contrast("2 * x1"), "contrast {model} '2 * x1'"),
    _asking("compare", lambda b, c: str(b.compare(c.fit, c.fit)), "compare {model} {model}"),
    _asking("to_sql", lambda b, c: c.fit.to_sql("duckdb"), "to-sql {model} --dialect duckdb"),
    _asking("vif", lambda b, c: c.fit.vif(), "collinearity {model}"),
    _asking("prune", lambda b, c: c.fit.prune(), "prune {model}"),
    _asking("step", lambda b, c: c.fit.step(), "step {model}"),
    _asking("subsets", lambda b, c: c.fit.subsets(3), "subsets {model} --nvmax 3"),
    *(
        _asking(method, lambda b, c, method=method: getattr(c.fit, method)())
        for method in ("ridge", "lasso", "pcr", "pls", "condition_indices", "partial_correlations")
    ),
)
FEATURES = {feature.name: feature for feature in _FEATURES}
