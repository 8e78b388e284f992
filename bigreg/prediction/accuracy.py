"""How well a model predicts, in measures that suit its family."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
from scipy import special

from bigreg.design.keys import Key
from bigreg.engine import Options, known, once, together
from bigreg.errors import DataError
from bigreg.inference.distributions import ratio
from bigreg.model.fitted import Fitted
from bigreg.model.public import public
from bigreg.output.table import Table
from bigreg.prediction.digest import CENTROIDS, Digest, auc
from bigreg.prediction.key_sums import KeySums
from bigreg.prediction.outcomes import Observer, Outcomes, validated, weighting_notes
from bigreg.scoring.measures import Measure, Question

Columns = dict[str, np.ndarray]
_NULL_STEPS = 50
_EPS = float(np.finfo(float).eps)


@public()
def accuracy(
    model: Fitted,
    data: Any = None,
    *,
    weights: str | None = None,
    subset: str | None = None,
    by: str | Sequence[str] | None = None,
    unseen: str = "error",
    **options: Unpack[Options],
) -> Table:
    """The errors of the predictions for `data`, or for the fit's own rows, with a row for each value of `by`.

    `me`, `rmse` and `mae` are the mean, root mean square and mean size of observed less predicted.
    `mpe` and `mape` are percentages of the observed values, and leave out the `n_zero` that are zero.
    A glm adds `mean_deviance` and `deviance_explained`, and a binomial one has `log_loss`, `brier` and `auc`
    in place of the percentages. `r_squared` compares with the mean of these observations, and
    `deviance_explained` with the best constant, plus any offset. Rows count alike unless `weights` are
    given. `unseen` is as in `predict`. It takes one pass, or a few with an offset outside Poisson's family.
    """
    offset = bool(model.spec.formula.offsets)
    asked = partial(measures, offset=offset)
    columns = validated(model, asked, data, options, weights, subset, by, unseen, rereads=offset)
    notes = weighting_notes(model.spec, weights)
    if zeros := sum(columns.get("n_zero", ())):
        notes.append(f"The percentage errors leave out {zeros:,} observation(s) of zero.")
    if impossible := sum(columns.pop("n_impossible", ())):
        notes.append(
            f"{impossible:,} row(s) have an outcome that the model rules out, and weigh heavily in the "
            "deviance; lump() pools rare levels."
        )
    if lone := np.isnan(columns.get("auc", [])).sum():
        if not by:
            raise DataError(
                f"The response {model.spec.response.label} has only one outcome in these rows, so they "
                "cannot show how well the model tells the two apart; test on rows that have both."
            )
        notes.append(f"{lone:,} group(s) have only one outcome, and so no AUC.")
    return Table(columns, "Accuracy of the predictions", notes)


def measures(observer: Observer, offset: bool) -> Question[dict[str, Any] | None]:
    """The columns of `accuracy`, and for a glm `n_impossible`; None without rows."""
    family: Any = observer.family
    if family and np.isnan(family.parameter or 0):  # Groups with a theta each have no common deviance.
        family = None
    binomial = bool(family) and family.variance.means == (0, 1)
    rates = offset and bool(family) and (family.variance_name, family.link_name) == ("mu", "log")
    errors, scatter, null, digests = yield from together(
        once(KeySums(partial(_errors, family, binomial))),
        once(_Scatter(partial(_scatter, None, False), None)),
        once(_Scatter(partial(_scatter, family, rates), family)) if family else known(None),
        once(_Classes(CENTROIDS // (4 if observer.keys else 1))) if binomial else known(None),
    )
    if errors is None or not errors.columns["nobs"].any():
        return None
    keys, columns = observer.labelled(errors.occupied)
    sums, spread, found = errors.of(keys), scatter.of(keys), {}
    means = {name: column / spread["weight"] for name, column in sums.items()}
    if family:
        baseline = null.of(keys)["loss"]
        if offset and not rates:
            baseline = yield from _null_deviances(family, keys, spread["mean"], means["offset"])
        found = {"mean_deviance": means["deviance"], "deviance_explained": _share(sums["deviance"], baseline)}
    if binomial:  # A proportion stands for its trials.
        found["log_loss"] = means["deviance"] / 2 + means["entropy"]
        found["brier"] = means["square"] + means["impurity"]
        found["auc"] = np.array([auc(*digests[key]) for key in keys])
    found |= {"me": means["error"], "rmse": np.sqrt(means["square"]), "mae": means["size"]}
    if not binomial:
        found |= {name: 100 * ratio(sums[name], sums["nonzero"]) for name in ("mpe", "mape")}
    found["r_squared"] = _share(sums["square"], spread["loss"])
    found |= {
        name: sums[name].astype(int)
        for name in ("nobs", "n_zero", "n_left_out", "n_impossible")
        if name in sums
    }
    return {f"by_{name}" if name in found else name: own for name, own in columns.items()} | found


def _share(loss: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return 1 - loss / np.where(baseline > 0, baseline, np.nan)


def _loss(family: Any, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return family.variance.deviance(y, mean) if family else np.square(y - mean)


def _errors(family: Any, binomial: bool, rows: Outcomes) -> Columns:
    y, errors, count = rows.observed, rows.observed - rows.predicted, rows.sums(weighted=False)
    sums = {"nobs": count, "n_left_out": rows.n_read - count, "error": rows.sums(errors)}
    sums |= {"square": rows.sums(errors * errors), "size": rows.sums(abs(errors))}
    if family:
        (low, high), mu, sums["n_impossible"] = family.variance.means, rows.predicted, 0 * count
        if len(mu) and (mu.min() <= low or mu.max() >= high):  # As for a level that was set aside.
            sums["n_impossible"] = rows.sums(((mu <= low) | (mu >= high)) & (errors != 0), weighted=False)
            mu = np.clip(mu, low + _EPS, high - _EPS)
        sums["deviance"] = rows.sums(_loss(family, y, mu))
    if rows.offset is not None:
        sums["offset"] = rows.sums(np.nan_to_num(rows.offset, neginf=0))
    if binomial:
        impurity = rows.sums(y * (1 - y))
        entropy = rows.sums(special.entr(y) + special.entr(1 - y)) if impurity.any() else impurity
        return sums | {"impurity": impurity, "entropy": entropy}
    nonzero = y != 0
    relative = errors * nonzero / (y + ~nonzero)
    sums |= {"n_zero": count - rows.sums(nonzero, weighted=False), "nonzero": rows.sums(nonzero)}
    return sums | {"mpe": rows.sums(relative), "mape": rows.sums(abs(relative))}


def _scatter(family: Any, rates: bool, rows: Outcomes) -> Columns:
    """The mean and the loss about it. With `rates` the mean is for a unit of exposure, exp(offset)."""
    exposure = np.exp(rows.offset) if rates and rows.offset is not None else None
    weight = rows.sums(exposure)
    # Without exposure, a row has the same loss at every rate.
    mean = rows.sums(rows.observed if exposure is None else rows.observed * (exposure > 0)) / np.where(
        weight, weight, 1
    )
    with np.errstate(all="ignore"):
        expected = rows.each(mean) if exposure is None else np.maximum(rows.each(mean) * exposure, _EPS)
        losses = _loss(family, rows.observed, expected)
        if np.isnan(total := rows.sums(losses)).any():
            total = rows.sums(np.nan_to_num(losses))
    return {"weight": weight, "mean": mean, "loss": total}


@dataclass(frozen=True, eq=False)
class _Scatter(KeySums):
    """Like a sum of squares, any deviance about a common mean is that within the parts plus that between."""

    family: Any

    def added(self, left: Columns, right: Columns) -> Columns:
        sums = super().added(left, right)
        share = right["weight"] / np.where(sums["weight"], sums["weight"], 1)
        sums["mean"] = left["mean"] + share * (right["mean"] - left["mean"])
        with np.errstate(all="ignore"):
            for part in (left, right):
                sums["loss"] += np.nan_to_num(part["weight"] * _loss(self.family, part["mean"], sums["mean"]))
        return sums


def _null_deviances(family: Any, keys: list[Key], means: np.ndarray, offsets: np.ndarray) -> Question[Any]:
    """The least deviance of a constant plus the offset, for each key, by Fisher scoring."""
    with np.errstate(all="ignore"):
        constants, last = family.link.of(means) - offsets, np.inf
    for _ in range(_NULL_STEPS):
        sums = (yield KeySums(partial(_null_step, family, dict(zip(keys, constants, strict=True))))).of(keys)
        step = np.nan_to_num(ratio(sums["score"], sums["information"]))
        gain = step * sums["score"]
        if not (np.minimum(gain, abs(last - sums["deviance"])) > 1e-7 * sums["deviance"]).any():
            break
        constants, last = constants + step, sums["deviance"]
    return sums["deviance"] - gain


def _null_step(family: Any, constants: dict[Key, float], rows: Outcomes) -> Columns:
    with np.errstate(all="ignore"):
        eta = rows.each(np.array([constants.get(key, 0.0) for key in rows.keys])) + rows.offset
        mu = family.link.mean(eta)
        slope, variance = family.link.slope(eta, mu), family.variance.of(mu)
        shares = {
            "score": (rows.observed - mu) * slope / variance,
            "information": slope * slope / variance,
            "deviance": family.variance.deviance(rows.observed, mu),
        }
    return {name: rows.sums(np.nan_to_num(share)) for name, share in shares.items()}


@dataclass(frozen=True, eq=False)
class _Classes(Measure):
    """For each key, a digest of the predictions for the events, and one of those for the other rows."""

    size: int

    def of(self, rows: Any) -> dict[Key, tuple[Digest, ...]]:
        parts: list[Any] = [slice(None)]
        if rows.codes is not None:
            parts = np.split(np.argsort(rows.codes), np.cumsum(rows.sums(weighted=False)[:-1], dtype=int))
        found = {}
        for key, part in zip(rows.keys, parts, strict=True):
            y, scores = rows.observed[part], rows.predicted[part]
            if rows.weights is None and not np.dot(y, 1 - y):
                classes = [(scores.compress(y == outcome), None) for outcome in (1, 0)]
            else:
                shares = np.array([y, 1 - y]) * (1 if rows.weights is None else rows.weights[part])
                classes = [(scores.compress(own > 0), own.compress(own > 0)) for own in shares]
            if len(y):
                found[key] = tuple(Digest.of(*each, self.size) for each in classes)
        return found

    def joined(self, left: dict[Key, Any], right: dict[Key, Any]) -> dict[Key, Any]:
        both = {key: tuple(map(Digest.__add__, left[key], own)) for key, own in right.items() if key in left}
        return left | right | both
