"""The one pass of cross-validation, which keeps a factor for each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from bigreg.design.key_columns import bare_names, columns_read, compile_key, key_parts
from bigreg.design.learning import learn
from bigreg.design.spec import Spec
from bigreg.engine import Execution, Options, Run, reduce, single_threaded_blas
from bigreg.errors import DataError, OptionError
from bigreg.expressions.variables import Variable, compile_variable
from bigreg.formula import parse_formula
from bigreg.models.base import Model, basis_of
from bigreg.models.iterated import refuse_absorbed
from bigreg.models.linear import LinearModel
from bigreg.models.preparing import as_expression, check_usable, open_data, prepare
from bigreg.models.provenance import Provenance
from bigreg.models.validation import CrossValidation
from bigreg.moments.partial import Partial
from bigreg.passes.folds import MAX_FOLDS, FoldFactors, Folds, FoldState, RowHashes
from bigreg.selection.validation import merged
from bigreg.sources import Source, numbered, row_uniforms


def cv(
    formula: str | Sequence[str],
    data: Any,
    folds: int | str = 10,
    seed: int = 0,
    *,
    weights: str | None = None,
    subset: str | None = None,
    contrasts: Mapping[str, str] | None = None,
    basis: Model | None = None,
    **options: Unpack[Options],
) -> CrossValidation:
    """Read `data` once, keeping a factor for each fold. The other arguments are those of `lm`.

    `folds` is their number, a row's fold following from `seed` and its place in the data, or it names a
    column. A list of formulas shares the pass, the folds, and the rows that are complete for all of them.
    """
    execution, source = Execution.of(**options), open_data(formula, data)
    texts: list[Any] = list(formula) if isinstance(formula, list | tuple) and formula else [formula]
    column, count = _checked_folds(folds, seed, source)
    parsed = [parse_formula(text) for text in texts if isinstance(text, str)]
    expressions = (text for each in parsed for text in each.expressions.values())
    known = (basis_of(basis) or {}) | learn(expressions, source, execution, basis_of(basis))
    reserved = column.columns if column else ()
    specs = [prepare(text, source, execution, weights, subset, known, reserved) for text in texts]
    if len({spec.formula.response for spec in specs}) > 1:
        raise OptionError("The formulas must have one response, or their errors cannot be compared.")
    for spec in specs:
        refuse_absorbed("cv", spec)
    specs[0].check_response()
    variables = {key: variable for spec in specs for key, variable in spec.variables.items()}
    learned = {key: answer for spec in specs for key, answer in spec.basis.items()}
    specs = [Spec(spec.formula, variables, learned) for spec in specs]
    terms = tuple(term for spec in specs for term in spec.formula.terms)
    chosen = replace(specs[0], formula=replace(specs[0].formula, terms=terms)).contrasts(contrasts)

    reduction = FoldFactors(Folds(specs[0], count, int(seed), column), tuple(specs))
    reduction, (dealt, incomplete), run = _deal(reduction, source, execution)
    provenance, models = Provenance.of(source, run), []
    for number, fit in enumerate(reduction.fits):
        with single_threaded_blas():
            whole = merged([Partial(incomplete), *(own[number] for own in dealt.values())], fit.layout)
        whole = replace(whole, counts=replace(whole.counts, order=incomplete.order))  # Not fold by fold.
        check_usable(whole.counts, fit.spec, source)
        models.append(LinearModel(fit.spec, chosen, provenance, whole)._checked())
    held_out = {fold: partials for fold, partials in dealt.items() if partials[0].counts.nobs}
    if len(held_out) < 2:
        raise DataError(
            f"All usable rows of {source.name} are in one fold; cross-validation needs two or more."
        )
    return CrossValidation(tuple(models), reduction.folds, held_out)


def _deal(reduction: FoldFactors, source: Source, execution: Execution) -> tuple[FoldFactors, FoldState, Run]:
    """The pass over the folds. Rows so few that the hash leaves a fold empty are dealt again, evenly."""
    folds = reduction.folds
    rows = source if folds.column else numbered(source)
    first = reduce(reduction, rows, execution)
    found = reduction.partials(first.state)
    sizes = [partials[0].counts.nobs for partials in found[0].values()]
    if folds.column or np.count_nonzero(sizes) in (0, folds.count):
        return reduction, found, first.run
    if sum(sizes) < folds.count:
        raise DataError(
            f"{source.name} has {sum(sizes):,} usable row(s), too few for {folds.count:,} folds; give at "
            "most one fold for each row, which is leave-one-out."
        )
    if source.one_shot:
        raise DataError(
            f"Dealing {sum(sizes):,} rows into {folds.count:,} folds takes further passes, and {source.name} "
            "can be read only once; give files or a frame, or fewer folds."
        )
    hashing = RowHashes(folds)
    hashes = reduce(hashing, rows, execution)
    reduction = replace(reduction, folds=hashing.balanced(hashes.state))
    last = reduce(reduction, rows, execution)
    return reduction, reduction.partials(last.state), last.run + replace(first.run + hashes.run, rows_read=0)


def _checked_folds(folds: object, seed: int, source: Source) -> tuple[Variable | None, int]:
    """The variable that gives the folds, if there is one, and their number, or a guess of it."""
    row_uniforms(np.arange(0), seed)  # Refuses a bad seed before the pass.
    if isinstance(folds, str):
        key = as_expression("folds", folds, source.column_names())
        source.expect_codes(bare_names([key]))
        schema = source.schema(columns_read([key]))
        text = ":".join(f"factor({compile_key(part, schema).expression})" for part in key_parts(key))
        return compile_variable(key, text, schema, {}), 10
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= MAX_FOLDS:
        raise OptionError(
            f"folds must be a column's name or a number from 2 to {MAX_FOLDS:,}, not {folds!r}."
        )
    return None, int(folds)
