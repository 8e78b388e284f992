"""Every kind of model against every method: it agrees with an oracle, or refuses with a reason.

The manual's table of methods says which. Each estimator's `coef` and `vcov` are held to R's in its own
tests. The oracles here derive everything else from those two, the rows, and fresh fits.
"""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

import bigreg
from bigreg.lazy import cached_property


def simulated(n=240):
    rng = np.random.default_rng(8)
    x, z, u, v, error = rng.normal(size=(5, n))
    g, t = rng.integers(0, 10, n), rng.integers(0, 4, n)
    z = z + 0.5 * x + v + 0.3 * error
    y = rng.poisson(np.exp(1.5 + 0.3 * x + 0.2 * z + g / 20 + 0.2 * error)) + 1.0
    return pl.DataFrame({"y": y, "x": x, "z": z, "u": u, "v": v, "g": g, "t": t, "y2": y + x})


ROWS = simulated()
Y, COLUMNS = ROWS["y"].to_numpy(), ["x", "u", "z"]


@dataclass(frozen=True)
class Kind:
    name: str  # In the manual.
    function: object
    formula: str = "y ~ {terms}"
    options: dict = field(default_factory=dict)
    effects: tuple = ()
    link: object = None

    def fit(self, data, terms="x + u + z"):
        exogenous = terms.removesuffix(" + z")
        return self.function(self.formula.format(terms=terms, exogenous=exogenous), data, **self.options)


def ridge(formula, data):
    return bigreg.lm(formula, data).ridge(0.3)


KINDS = {
    "lm": Kind("lm", bigreg.lm),
    "lm, clustered": Kind("lm", bigreg.lm, options={"cluster_by": "g"}),
    "glm": Kind("glm", bigreg.glm, options={"family": "poisson"}, link=np.log),
    "glm, HC1": Kind("glm", bigreg.glm, options={"family": "quasipoisson", "vcov": "HC1"}, link=np.log),
    "gam": Kind("gam", bigreg.gam, "y ~ s(g, bs = 're') + {terms}", {"family": "poisson"}, link=np.log),
    "rlm": Kind("rlm", bigreg.rlm),
    "ar1": Kind("ar1", bigreg.lm, options={"ar1": True}),
    "absorbed": Kind("absorbed", bigreg.lm, "y ~ {terms} | g", effects=("g",)),
    "absorbed, clustered": Kind("absorbed", bigreg.lm, "y ~ {terms} | g", {"cluster_by": "g"}, ("g",)),
    "absorbed_glm": Kind(
        "absorbed_glm", bigreg.glm, "y ~ {terms} | g", {"family": "poisson"}, ("g",), np.log
    ),
    "iv": Kind("iv", bigreg.lm, "y ~ {exogenous} | z ~ v"),
    "shrunk": Kind("shrunk", ridge),
    "by": Kind("by", bigreg.lm_by, options={"by": "t"}),
    "glm_by": Kind("by", bigreg.glm_by, options={"by": "t", "family": "poisson"}),
    "responses": Kind("responses", bigreg.lm, "cbind(y, y2) ~ {terms}"),
}


@dataclass
class Case:
    kind: Kind
    folder: Path

    def file(self, rows, name):
        if not (path := self.folder / f"{name}.parquet").exists():
            rows.write_parquet(path)
        return path

    @cached_property
    def path(self):
        return self.file(ROWS, "rows")

    @cached_property
    def model(self):
        """It has been saved and loaded."""
        self.kind.fit(self.path).save(self.folder / "model.bigreg")
        return bigreg.load(self.folder / "model.bigreg")

    @cached_property
    def smaller(self):
        return self.kind.fit(self.path, "x + z")

    @property
    def members(self):
        """For a mapping of models, a fresh fit for each key."""
        if self.kind.name == "by":
            fit = partial(bigreg.glm, family="poisson") if "family" in self.kind.options else bigreg.lm
            return {key: fit("y ~ x + u + z", ROWS.filter(t=key)) for key in range(4)}
        return {key: bigreg.lm(f"{key} ~ x + u + z", ROWS) for key in ("y", "y2")}

    @property
    def is_mapping(self):
        return self.kind.name in ("by", "responses")

    @property
    def names(self):
        return list(self.model.coef())

    @property
    def b(self):
        return np.array(list(self.model.coef().values()))

    @property
    def covariance(self):
        return np.asarray(self.model.vcov())

    @property
    def se(self):
        return np.sqrt(np.diag(self.covariance))

    @property
    def matrix(self):
        if self.kind.name == "gam":
            return np.column_stack([np.ones(len(Y)), np.eye(10)[ROWS["g"]], ROWS.select(COLUMNS)])
        return np.column_stack([ROWS[name] if name in ROWS else np.ones(len(Y)) for name in self.names])

    @property
    def dummies(self):
        return (
            ROWS.select(self.kind.effects).to_dummies().to_numpy()
            if self.kind.effects
            else np.ones((len(Y), 1))
        )

    @property
    def fitted(self):
        linear = self.matrix @ self.b
        if self.kind.link:  # A Poisson effect makes its level's means add up to its counts.
            shares = (Y @ self.dummies) / (np.exp(linear) @ self.dummies)
            return np.exp(linear) * (self.dummies @ shares if self.kind.effects else 1)
        return Y - residuals(Y - linear, self.dummies) if self.kind.effects else linear

    @property
    def unpenalised(self):
        """The model whose columns are as collinear as this one's."""
        if self.kind.name != "gam":
            return self.model
        return bigreg.lm("y ~ x + u + z", ROWS.with_columns(w=self.fitted), weights="w")

    def of(self, values, name):
        return values[self.names.index(name)]

    def p_value(self, name):
        return self.of(self.model.tidy()["p_value"], name)

    def p_of_dropping_u(self):
        if self.kind.link and "vcov" not in self.kind.options:
            change = (self.smaller.glance() - self.model.glance()).row(0, named=True)
            return stats.chi2.sf(change["deviance"], change["df_residual"])
        return self.p_value("u")


def residuals(values, columns):
    return values - columns @ np.linalg.lstsq(columns, values)[0]


def close(found, wanted, rtol=1e-7):
    assert_allclose(np.array(found, float), np.array(wanted, float), rtol=rtol, atol=1e-10)


def same_model(found, wanted):
    assert_frame_equal(found.tidy(), wanted.tidy(), rel_tol=1e-6, abs_tol=1e-9)


def cell(table, column, term):
    return table[column][list(table["term"]).index(term)]


ORACLES = {}


def oracle(function):
    """Register the check of the method of this name. It calls the method before anything else may refuse."""
    ORACLES[function.__name__] = function


# Estimates


@oracle
def coef(case):
    found = case.model.coef()
    if case.is_mapping:
        assert found == {key: pytest.approx(own.coef()) for key, own in case.members.items()}
    else:
        assert found == case.kind.fit(case.path).coef()


@oracle
def tidy(case):
    table = case.model.tidy()
    if case.is_mapping:
        assert_frame_equal(table[:, 1:], pl.concat(own.tidy() for own in case.members.values()))
        return
    close(table["estimate"], case.b)
    if case.kind.name != "shrunk":
        close(table["statistic"], case.b / case.se)


@oracle
def summary(case):
    printed = str(case.model.summary())
    assert all(name in printed for name in COLUMNS)
    assert f"{case.model.tidy()['estimate'][-1]:.6f}"[:4] in printed


@oracle
def glance(case):
    table = case.model.glance()
    assert table["nobs"].sum() == len(Y) * (2 if case.kind.name == "responses" else 1)
    if case.kind.name in ("lm", "absorbed", "iv"):
        close(table["r_squared"], [1 - np.square(Y - case.fitted).mean() / Y.var()])


@oracle
def confint(case):
    assert case.model.confint()["term"] == case.names
    limits = case.model.confint(1 - case.p_value("u"))
    close(min(abs(cell(limits, side, "u")) for side in ("conf_low", "conf_high")), 0)


@oracle
def vcov(case):
    close(np.asarray(case.model.vcov()), np.asarray(case.kind.fit(case.path).vcov()))


@oracle
def with_vcov(case):
    model = case.model.with_vcov("classical" if case.kind.name == "ar1" else "HC0")
    assert_frame_equal(model.tidy(), case.model.tidy(vcov="classical" if case.kind.name == "ar1" else "HC0"))


@oracle
def standardized(case):
    table, scale = case.model.standardized(), ROWS["x"].std() / (1 if case.kind.link else ROWS["y"].std())
    close(cell(table, "estimate", "x"), case.of(case.b, "x") * scale)
    close(cell(table, "std_error", "x"), case.of(case.se, "x") * scale)


@oracle
def effects(case):
    found = case.model.effects()["estimate"].to_numpy()
    close(case.matrix @ case.b + case.dummies @ found, (case.kind.link or np.asarray)(case.fitted))


@oracle
def first_stage(case):
    close(
        case.model.first_stage()["z"].tidy()["statistic"],
        bigreg.lm("z ~ x + u + v", ROWS).tidy()["statistic"],
    )


@oracle
def instrument_tests(case):
    tests = case.model.instrument_tests()
    close(tests["p_value"][0], bigreg.lm("z ~ x + u + v", ROWS).tidy()["p_value"][3])


@oracle
def smooths(case):
    assert case.model.smooths()["edf"][0] >= 1


@oracle
def save(case):
    assert_frame_equal(case.model.tidy(), case.kind.fit(case.path).tidy(), check_exact=True)


# Meaning


@oracle
def marginal_effects(case):
    found = cell(case.model.marginal_effects(), "estimate", "x")
    close(found, case.of(case.b, "x") * (case.fitted.mean() if case.kind.link else 1))


@oracle
def margins(case):
    found = case.model.margins(at={"x": 1})["estimate"]
    close(found, [case.model.predict(ROWS.with_columns(x=1))["fitted"].mean()])


@oracle
def contrast(case):
    found = case.model.contrast("2 * u")
    close(found["estimate"], [2 * case.of(case.b, "u")])
    if case.kind.name != "shrunk":
        close(found["p_value"], [case.p_value("u")])


# Tests and selection


@oracle
def anova(case):
    found = cell(case.model.anova(2), "p_value", "u")
    close(found, case.p_value("u") if case.kind.name == "gam" else case.p_of_dropping_u())
    close(bigreg.anova(case.smaller, case.model)["p_value"][1], case.p_of_dropping_u())


@oracle
def drop1(case):
    close(cell(case.model.drop1(), "p_value", "u"), case.p_of_dropping_u())


@oracle
def add1(case):
    close(cell(case.smaller.add1(case.model), "p_value", "u"), case.p_of_dropping_u())


@oracle
def wald(case):
    close(case.model.wald("u = 0")["p_value"], [case.p_value("u")])


@oracle
def vif(case):
    found, classical = case.model.vif(), np.asarray(case.unpenalised.vcov(vcov="classical"))
    places = [list(case.unpenalised.coef()).index(name) for name in found["term"]]
    slopes = classical[np.ix_(places, places)]
    close(found["vif"], np.diag(np.linalg.inv(slopes)) * np.diag(slopes))


@oracle
def condition_indices(case):
    found, cross = case.model.condition_indices(), np.linalg.inv(case.unpenalised.vcov(vcov="classical"))
    values = np.linalg.eigvalsh(cross / np.sqrt(np.outer(np.diag(cross), np.diag(cross))))
    close(max(found["condition_index"]), np.sqrt(values[-1] / values[0]))


@oracle
def correlations(case):
    close(cell(case.model.correlations(), "x", "y"), np.corrcoef(Y, ROWS["x"])[0, 1])


@oracle
def partial_correlations(case):
    found, others = case.model.partial_correlations(), np.column_stack([case.dummies, ROWS["u"], ROWS["z"]])
    others = np.delete(case.matrix, case.names.index("x"), axis=1) if case.kind.name == "gam" else others
    close(cell(found, "x", "y"), np.corrcoef(residuals(ROWS["y", "x"].to_numpy(), others).T)[0, 1])


@oracle
def prune(case):
    same_model(case.model.prune(0.27, force="z"), case.kind.fit(case.path, "u + z"))


@oracle
def step(case):
    same_model(case.model.step(criterion="f"), case.smaller)


@oracle
def subsets(case):
    same_model(case.model.subsets().model(2), case.smaller)


for name, least_squares in {"ridge": 0, "lasso": 0, "pcr": 3, "pls": 3}.items():
    ORACLES[name] = lambda case, name=name, value=least_squares: close(
        getattr(case.model, name)(value).tidy()["estimate"], case.b
    )


@oracle
def submodel(case):
    same_model(case.model.submodel(". ~ . - u"), case.smaller)


@oracle
def update(case):
    same_model(case.smaller.update(". ~ . + u").update(". ~ . - u"), case.smaller)
    same_model(case.model.update(subset="x > -1"), case.kind.fit(ROWS.filter(pl.col("x") > -1)))
    same_model(case.model.update(exclude=[0, 1, 2]), case.kind.fit(ROWS[3:]))


@oracle
def extend(case):
    first, second = case.file(ROWS[:150], "first"), case.file(ROWS[150:], "second")
    same_model(case.kind.fit(first).extend(second), case.model)
    same_model(bigreg.merge(case.kind.fit(first), case.kind.fit(second)), case.model)


# Rows and checks


@oracle
def predict(case):
    found = case.model.predict(ROWS)
    if case.kind.name == "by":
        close(found.filter(ROWS["t"] == 1)["fitted"], case.members[1].predict()["fitted"])
    elif case.kind.name == "responses":
        close(found[:, 1], case.members["y2"].predict()["fitted"])
    else:
        close(found["fitted"], case.fitted)
    if case.kind.name in ("lm", "glm", "rlm", "ar1", "iv"):
        link, band = case.kind.link or np.asarray, case.model.predict(interval="confidence")
        spread = np.sqrt(np.sum(case.matrix @ case.covariance * case.matrix, axis=1))
        quantile = (case.model.confint()["conf_high"][0] - case.b[0]) / case.se[0]
        close(link(band["upper"].to_numpy()) - link(case.fitted), quantile * spread)


@oracle
def model_matrix(case):
    found, wanted = case.model.model_matrix(), case.matrix
    if case.kind.effects:
        roots = np.sqrt(case.fitted if case.kind.link else np.ones(len(Y)))[:, None]
        wanted = residuals(roots * wanted, roots * case.dummies) / roots
    close(found, wanted)


@oracle
def accuracy(case):
    fitted = case.model.predict()[:, 0].to_numpy() if case.is_mapping else case.fitted
    close(case.model.accuracy()["rmse"][0], np.sqrt(np.square(Y - fitted).mean()))


@oracle
def calibration(case):
    found = case.model.calibration(bins=2)["predicted"]
    close(found, np.sort(case.model.predict()["fitted"]).reshape(2, -1).mean(axis=1))


@oracle
def drift(case):
    found = case.model.drift(ROWS.with_columns(pl.col("u") + 1))
    assert [row["column"] for row in found.to_dicts() if row["drifted"]] == ["u"]
    close(found["mean_shift"][found["column"].index("u")], 1 / ROWS["u"].std())


@oracle
def to_sql(case):
    expression = case.model.to_sql()
    fitted = case.model.predict(ROWS)["fitted"] if case.is_mapping else case.fitted
    close(np.ravel(duckdb.read_parquet(str(case.path)).select(expression).fetchall()), fitted)


@oracle
def augment(case):
    rows = case.model.augment()
    close(rows["fitted"], case.fitted)
    if not case.kind.link:
        close(rows["resid"], Y - case.fitted)


def leverage(case):
    if case.kind.name == "gam":
        return np.sum(case.matrix @ case.covariance * case.matrix, axis=1) * case.fitted
    columns = np.column_stack([case.dummies, ROWS.select(COLUMNS)])
    weighted = columns * np.sqrt(case.fitted if case.kind.link else np.ones(len(Y)))[:, None]
    return np.square(np.linalg.qr(weighted)[0]).sum(axis=1)


@oracle
def influential(case):
    top, hat = case.model.influential(3), leverage(case)
    distance = np.square(Y - case.fitted) / (case.fitted if case.kind.link else 1) * hat / (1 - hat) ** 2
    assert top["row_number"].to_list() == np.argsort(-distance)[:3].tolist()


@oracle
def loocv(case):
    close(case.model.loocv()["press"], [np.square((Y - case.fitted) / (1 - leverage(case))).sum()])


@oracle
def breusch_pagan(case):
    test, squares = case.model.breusch_pagan(), np.square(Y - case.fitted)
    left = residuals(squares, np.column_stack([case.dummies, ROWS.select(COLUMNS)]))
    close(test["statistic"], [len(Y) * (1 - left.var() / squares.var())])


@oracle
def durbin_watson(case):
    test, errors = case.model.durbin_watson(), Y - case.fitted
    close(test["statistic"], [np.square(np.diff(errors)).sum() / np.square(errors).sum()])


@oracle
def jarque_bera(case):
    close(case.model.jarque_bera()["statistic"], [stats.jarque_bera(Y - case.fitted).statistic])


@oracle
def boxcox(case):
    found = case.model.boxcox([0, 1])["log_lik"]
    squares = [np.square(residuals(values, case.matrix)).sum() for values in (np.log(Y) * stats.gmean(Y), Y)]
    close(found[0] - found[1], len(Y) / 2 * np.log(squares[1] / squares[0]))


@oracle
def residual_quantiles(case):
    found = case.model.residual_quantiles([0.1, 0.5])["resid"]
    close(found, np.quantile(case.model.augment()["resid"], [0.1, 0.5]))


@oracle
def diagnose(case):
    found = case.model.diagnose()
    close(found.residual_quantiles, case.model.residual_quantiles()["resid"])


@oracle
def report(case):
    case.model.report(case.folder / "report.html")
    assert f"{len(Y)}" in (page := (case.folder / "report.html").read_text("utf-8")) and "<img" in page


@oracle
def plot(case):
    if case.kind.name == "shrunk":  # It has no bands, and so fewer plots.
        assert case.model.plot("observed").axes
        return
    (axes,) = case.model.plot("terms", "x").axes
    x, y = max((line.get_data() for line in axes.lines), key=lambda data: len(data[0]))
    close((y[-1] - y[0]) / (x[-1] - x[0]), case.of(case.b, "x"))


def listed_kinds():
    """Each method in the manual's table, with the kinds of model that have it."""
    text = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    lines = text.partition("\n## Methods\n")[2].partition("\n## ")[0].splitlines()
    listed, every = {}, {kind.name for kind in KINDS.values()}
    for methods, _, kinds, _ in (line[2:-2].split(" | ") for line in lines if line.startswith("| `")):
        named = set(re.findall(r"\w+", kinds)) & every
        listed |= dict.fromkeys(
            re.findall(r"`(\w+)\(", methods), every - named if kinds.startswith("all") else named
        )
    return listed


LISTED = listed_kinds()


@pytest.fixture(scope="module", params=KINDS)
def case(request, tmp_path_factory):
    return Case(KINDS[request.param], tmp_path_factory.mktemp("kind"))


def test_every_listed_method_has_an_oracle():
    assert LISTED.keys() == ORACLES.keys()


@pytest.mark.parametrize("method", ORACLES)
def test_a_method_agrees_with_its_oracle_or_says_why_not(case, method):
    if case.kind.name in LISTED[method]:
        ORACLES[method](case)
    else:
        with pytest.raises(bigreg.ModelError, match=f"^{method} needs .*, which .* does not have"):
            ORACLES[method](case)
