"""The options that say which model to make, and the printing of a model that a command made."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import click

import bigreg
from bigreg.cli.options import WORDS, bundle, pairs, show, writable
from bigreg.errors import ModelError, OptionError


def loaded(_: click.Context, __: click.Parameter, path: str | None) -> Any:
    return path and bigreg.load(path)


modelling = bundle(
    "modelling",
    click.option("--weights", metavar="EXPR", help="A column of weights, or an R expression."),
    click.option("--subset", metavar="EXPR", help="An R condition on the rows, such as 'year > 2020'."),
    click.option(
        "--contrast",
        "contrasts",
        multiple=True,
        metavar="FACTOR=KIND",
        callback=pairs,
        help="treatment, sum, helmert or poly. Repeatable.",
    ),
    click.option(
        "--basis", metavar="MODEL", callback=loaded, help="Reuse what its poly(), ns(), ... learned."
    ),
)


_FAMILIES = "gaussian, binomial, poisson, gamma, tweedie, negative_binomial, quasipoisson and others"
FAMILY_OPTIONS = (
    click.option("--family", metavar="NAME", help=f"Fit a glm: {_FAMILIES}."),
    click.option("--link", metavar="NAME", help="The glm's link, if not the family's usual one."),
    click.option("--variance", metavar="NAME", help="The quasi family's variance, such as mu^2."),
    click.option("--power", type=float, help="The tweedie family's power, such as 1.5."),
    click.option("--theta", type=float, help="The negative binomial's theta, if it is not to be estimated."),
)
families = bundle("family", *FAMILY_OPTIONS)


def _model_target(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
    from bigreg.storage import check_replaceable

    if path is not None:
        check_replaceable(path, "model")
    return writable(ctx, param, path)


saved_to = click.option("-o", "--out", metavar="FILE", callback=_model_target, help="Save the model here.")


def load_for(name: str, out: str | None) -> Any:
    """The model that `out` is to follow from. Named one after the other, both may come from a glob."""
    model = bigreg.load(name)
    if out and (out, name) in pairwise(click.get_current_context().meta[WORDS]):
        check_none_lost(out, [name], [model])
    return model


def check_none_lost(out: str, names: Sequence[str], models: Sequence[Any]) -> None:
    """Let `out` replace only an input or an earlier result: the first of `-o *.bigreg` is neither."""
    from bigreg.storage.atomic import located

    store, target = located(out)
    inputs = (located(name)[1] for name in names if not name.startswith(("http:", "https:")))
    if not store.size(target) or target in inputs:
        return
    with suppress(ModelError):
        earlier, files = bigreg.load(out), {claim.path for own in models for claim in own.rows.file_claims()}
        old, new = (own.estimator.inherited.call.text(own.spec, "") for own in (earlier, models[0]))
        chosen = earlier.rows.file_claims() if earlier.path and len(models) == 1 else ()
        if any(claim[0] in files for claim in chosen or (earlier.rows.claims if old == new else ())):
            return
    raise OptionError(
        f"{out} is no earlier result of {' and '.join(names)} and would be lost; name another file after "
        "-o, or delete it first."
    )


def number_or_text(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    """The callback of an option such as --criterion, which takes a name or a number."""
    try:
        return text and (int(text) if text.isdecimal() else float(text))
    except ValueError:
        return text


forcing = click.option("--force", multiple=True, metavar="TERM", help="Keep this term. Repeatable.")
stepping = bundle(
    "stepping",
    click.option("--direction", type=click.Choice(["both", "forward", "backward"]), help="By default, both."),
    click.option("--criterion", callback=number_or_text, help="aic (the default), bic, f or a penalty."),
    click.option("--start", metavar="FROM", help="full, null or a formula."),
    click.option("--enter", type=float, metavar="P", help="The level to enter by F, by default 0.05."),
    click.option("--leave", type=float, metavar="P", help="The level to leave by F, by default 0.10."),
)

# What was given goes to `summary` or `with_vcov` as it is.
covariance = bundle(
    "covariance",
    click.option(
        "--vcov",
        type=click.Choice(["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "DK"], case_sensitive=False),
        metavar="KIND",
        help="The standard errors: classical, HC0 to HC3, HAC (Newey-West) or DK (Driscoll-Kraay).",
    ),
    click.option(
        "--cluster-by", multiple=True, metavar="COLUMN", help="Cluster the errors. Up to four times."
    ),
    click.option("--lags", type=click.IntRange(0), metavar="N", help="The lags of HAC or DK errors."),
    click.option("--time", metavar="COLUMN", help="The periods of DK errors."),
)


def deliver(model: Any, out: str | None, form: str, **reading: Any) -> None:
    """Save a model if asked to, and print its summary, after the steps that chose it if there were any."""
    if model.errors.kind.robust:
        model = model.with_vcov(**reading)
    summary, extra = model.summary(), {"formula": model.formula, "run": model.run}
    if out:
        model.save(out)
    if model.estimate.separated():
        extra["separated"] = model.separated
    if model.path:
        extra["steps"] = model.steps
        if form == "text":
            show(model.steps, form)
    show(summary, form, **extra)
