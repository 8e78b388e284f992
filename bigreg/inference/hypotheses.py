"""Linear hypotheses about the coefficients, from text to Wald's test."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from bigreg.design.coding import Coding
from bigreg.errors import FormulaError, ModelError, OptionError, suggestion
from bigreg.formula import Constant, Expr, Group, Name, Operation, Unary, parse_expression
from bigreg.formula.terms import is_smooth
from bigreg.inference.coefficients import Covariance
from bigreg.inference.fit import Columns, Fit
from bigreg.linalg.triangular import column_norms, solve_upper

_PLACE = re.compile(r"\.b(\d+)")  # What stands for a coefficient while a hypothesis is parsed.


def wald_test(fit: Fit, covariance: Covariance, hypotheses: Sequence[str]) -> Columns:
    """The joint F test, as `car::linearHypothesis`. Hypotheses that follow from the others add no df."""
    if not hypotheses or not all(isinstance(text, str) for text in hypotheses):
        raise OptionError('Give one or more hypotheses as text, such as wald("x = 0", "a - 2*b = 1").')
    rows = np.vstack([_restrictions(text, fit.coding, fit.coefficients) for text in hypotheses])
    rows = _independent(rows[:, [*fit.solution.kept, -1]])
    gaps = rows @ np.append(fit.solution.estimates, 1)
    df, statistic = len(rows), np.nan
    spread = rows[:, :-1] @ covariance.root
    if np.isfinite(spread).all() and spread.any():
        q, r = np.linalg.qr(spread.T)
        whitened = solve_upper(r, gaps, transposed=True)
        middle = np.eye(df) if covariance.middle is None else q.T @ covariance.middle @ q
        if np.linalg.matrix_rank(middle, hermitian=True, rtol=1e-11) < df:
            raise ModelError(
                f"The covariance has too low a rank to test {df} restrictions at once, as with few clusters; "
                "test fewer."
            )
        statistic = float(whitened @ np.linalg.solve(middle, whitened)) / df
    finite = np.isfinite(covariance.df)
    p_value = special.fdtrc(df, covariance.df, statistic) if finite else special.chdtrc(df, df * statistic)
    return {"df": [df], "df_residual": [covariance.df], "statistic": [statistic], "p_value": [p_value]}


def combinations(coding: Coding, coefficients: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """A row (l, c) for each text, which stands for l'b + c."""
    rows = [_restrictions(text, coding, coefficients) for text in texts]
    for text in (text for text, own in zip(texts, rows, strict=True) if len(own) > 1):
        raise FormulaError(f"{text!r} is several combinations; give each alone, or test them with wald().")
    return np.vstack(rows)


def _restrictions(text: str, coding: Coding, coefficients: np.ndarray) -> np.ndarray:
    """Rows (l, c), each of which says that l'b + c is zero."""
    aliased = np.isnan(coefficients)
    for term in coding.terms:
        if text.strip() == term.label and len(kept := term.columns[~aliased[term.columns]]):
            if any(map(is_smooth, term.variables)):
                raise ModelError(f"A test of {term.label} must allow for its penalty; smooths() has that.")
            return 1.0 * (kept[:, None] == np.arange(coding.width + 1))
    try:
        sides = [parse_expression(side) for side in re.split("==?", _with_places(text, coding))]
    except FormulaError:
        raise _not_linear(text) from None
    forms = [_linear_form(side, text, coding) for side in sides]
    rows = -np.diff(forms, axis=0) if len(forms) > 1 else np.array(forms)
    if not rows[:, :-1].any(axis=1).all() or not np.isfinite(rows).all():
        raise _not_linear(text)
    for column in np.flatnonzero(rows[:, :-1].any(axis=0) & aliased):
        raise ModelError(f"{coding.names[column]} is aliased and has no estimate to test; leave it out.")
    return rows


def _with_places(text: str, coding: Coding) -> str:
    """Names such as `poly(x, 2)1` are no expressions, so they are found as text, the longest first."""
    places = {name: place for place, name in enumerate(coding.names) if name in text}
    if not places:
        return text
    names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    marked = re.sub(rf"(?<![\w.])(`?)({names})\1(?![\w.])", lambda found: f".b{places[found[2]]}", text)
    return re.sub(r"(?<=\d)\s+(?=\.b\d)", "*", marked)  # car allows "2 x".


def _linear_form(expr: Expr, text: str, coding: Coding) -> np.ndarray:
    form = np.zeros(coding.width + 1)
    match expr:
        case Constant(int() | float() as value):
            form[-1] = value
        case Name(name):
            if not (found := _PLACE.fullmatch(name)) or int(found[1]) >= coding.width:
                ending = suggestion(name, coding.names)
                raise FormulaError(f"The hypothesis {text!r} names {name!r}, which is no coefficient{ending}")
            form[int(found[1])] = 1
        case Group(inner) | Unary("+", inner):
            form = _linear_form(inner, text, coding)
        case Unary("-", inner):
            form = -_linear_form(inner, text, coding)
        case Operation(operators, operands):
            form, *others = (_linear_form(operand, text, coding) for operand in operands)
            for operator, other in zip(operators, others, strict=True):
                if operator in ("+", "-"):
                    form = form + other if operator == "+" else form - other
                elif operator == "*" and not (form[:-1].any() and other[:-1].any()):
                    form = form * other[-1] if form[:-1].any() else other * form[-1]
                elif operator == "/" and other[-1] and not other[:-1].any():
                    form = form / other[-1]
                else:
                    raise _not_linear(text)
        case _:
            raise _not_linear(text)
    return form


def _not_linear(text: str) -> FormulaError:
    return FormulaError(
        f"The hypothesis {text!r} is not a linear equation in the coefficients; write it like "
        '"a - 2*b = 1", with the names that tidy() gives.'
    )


def _independent(rows: np.ndarray) -> np.ndarray:
    """As many of the restrictions as are linearly independent."""
    from scipy.linalg import qr

    norms = column_norms(rows)
    scaled = rows / np.where(norms > 0, norms, 1)
    scaled /= column_norms(scaled[:, :-1].T)[:, None]
    r, order = qr(scaled[:, :-1].T, mode="r", pivoting=True)
    rank = np.count_nonzero(abs(r.diagonal()) > 1e-12)
    if rank < len(rows) and np.linalg.matrix_rank(scaled, rtol=1e-12) > rank:
        raise ModelError("The hypotheses contradict each other; leave one of them out.")
    return rows[np.sort(order[:rank])]
