"""R's expressions in SQL. The interpreter gives each node's kind, and the value of all that is constant."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from bigreg.expressions import factors, splines
from bigreg.expressions.aggregates import centre_and_spread, moments
from bigreg.expressions.basis import Basis, Request, recall
from bigreg.expressions.calls import arguments, find_function
from bigreg.expressions.dates import SECONDS, as_same_time
from bigreg.expressions.interpreter import Interpreter, parse
from bigreg.expressions.intervals import breaks_of
from bigreg.expressions.levels import level_label
from bigreg.expressions.operators import binary
from bigreg.expressions.polynomials import Recurrence
from bigreg.expressions.variables import Variable
from bigreg.expressions.vectors import SECONDS_A_DAY, Vector, items
from bigreg.formula import Call, Expr, Group, Name, Operation, Unary, deparse
from bigreg.formula.nodes import without_multiplier
from bigreg.sql.dialects import Dialect, Inexpressible, case, number, piecewise, total
from bigreg.sql.values import Sql, Weighted, look_up

_LONGEST = 10_000_000  # Characters for one value. A guard repeats its argument, so nesting multiplies them.
# Outside its domain a function gives NULL, where DuckDB and PostgreSQL would fail the whole query.
_TEMPLATES = {
    **{own: own + "({0})" for own in ("abs", "floor", "trunc", "sin", "cos", "tan", "tanh", "atan", "asinh")},
    **{name: f"CASE WHEN abs({{0}}) <= 1 THEN {name}({{0}}) END" for name in ("asin", "acos")},
    **{name: f"CASE WHEN abs({{0}}) < 709 THEN {name}({{0}}) END" for name in ("sinh", "cosh")},
    **dict.fromkeys(["ceiling", "ceil"], "ceil({0})"),
    "sign": "(1e0 * sign({0}))",
    "acosh": "CASE WHEN {0} >= 1 THEN acosh({0}) END",
    "atanh": "CASE WHEN abs({0}) < 1 THEN atanh({0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "cbrt": "(sign({0}) * power(abs({0}), 0.3333333333333333e0))",
    "square": "power({0}, 2)",
    "exp": "CASE WHEN {0} < -708 THEN 0 WHEN {0} < 709.78 THEN exp({0}) END",
    "expm1": "CASE WHEN {0} < -40 THEN -1 WHEN {0} < 709.78 THEN 2 * sinh({0} / 2) * exp({0} / 2) END",
    "log1p": "CASE WHEN abs({0}) < 0.5 THEN 2 * atanh({0} / (2 + {0})) WHEN {0} > -1 THEN ln(1 + {0}) END",
    "sinpi": "sin(pi() * {0})",
    "cospi": "cos(pi() * {0})",
    "plogis": "CASE WHEN abs({0}) < 700 THEN 1 / (1 + exp(-{0})) ELSE (sign({0}) + 1) / 2e0 END",
    "qlogis": "CASE WHEN {0} > 0 AND {0} < 1 THEN ln({0} / (1 - {0})) END",
    "atan2": "atan2({0}, {1})",
    "is_finite": "coalesce(abs({0}) <= 1.7976931348623157e308, FALSE)",
    **{operator: f"({{0}} {operator} {{1}})" for operator in ("+", "-", "*", "<", "<=", ">", ">=", "!=")},
    "==": "({0} = {1})",
    "/": "({0} / NULLIF({1}, 0))",
    "%/%": "floor({0} / NULLIF({1}, 0))",
    "%%": "({0} - floor({0} / NULLIF({1}, 0)) * {1})",
    **dict.fromkeys(
        ["^", "power"],
        "CASE WHEN {0} > 0 OR {0} = 0 AND {1} >= 0 OR {0} < 0 AND {1} = floor({1}) THEN power({0}, {1}) END",
    ),
}
_SAME_LEVELS = ("as_factor", "factor", "ordered", "droplevels", "relevel", "with_contrast", "indicators", "s")
_CALENDAR = {"year": ("year", "Y"), "month": ("month", "m"), "day": ("day", "d"), "yday": ("doy", "j")}


def translate(variable: Variable, basis: Basis, dialect: Dialect, exposure: bool = False) -> Sql:
    """A variable of a model. In an `exposure`, the log of zero is infinite, and not NULL."""
    return _Translator(variable, basis, dialect, exposure).value(
        without_multiplier(parse(variable.expression))
    )


class _Translator:
    def __init__(self, variable: Variable, basis: Basis, dialect: Dialect, exposure: bool) -> None:
        self.interpreter, self.text = Interpreter(variable.inputs, basis), variable.expression
        self.basis, self.dialect, self.epsilon, self.exposure = basis, dialect, variable.epsilon, exposure

    def value(self, node: Expr) -> Sql:
        like = self.interpreter.run_node(node, self.text)
        if like.fixed:
            return self.constant(like)
        match node:
            case Name(name):
                return self.column(like, self.dialect.column(name))
            case Group(inner):
                return self.value(inner)
            case Unary(operator, operand):
                x = self.value(operand)
                return self.coded(like, f"(NOT {x.truth})" if operator == "!" else f"({operator}{x.double})")
            case Operation(operators, operands):
                left = self.value(operands[0])
                for operator, right in zip(operators, map(self.value, operands[1:]), strict=True):
                    own = replace(binary(operator, left, right), expr=node)
                    code = "" if own.fixed else self.binary(operator, left, right)
                    left = self.coded(own, code) if code else self.constant(own)
                return left
        assert isinstance(node, Call)
        positional, named = arguments(node, self.value, self.basis)
        given = [argument for argument in positional if argument is not self.basis]
        return self.coded(like, self.call(node, like, given, named))

    def coded(self, like: Vector, code: Any, stored: str = "") -> Sql:
        if isinstance(code, str) and len(code) > _LONGEST:
            raise Inexpressible(f"functions nested so deeply that they take over {_LONGEST:,} characters")
        if like.kind == "factor" and isinstance(code, str):
            code = (self.coded(replace(like, kind="text"), code),)
        own = {field.name: getattr(like, field.name) for field in fields(Vector)}
        return Sql(**own, dialect=self.dialect, code=code, stored=stored, epsilon=self.epsilon)

    def constant(self, like: Vector) -> Sql:
        if (value := next(iter(items(like)), None)) is None:
            return self.coded(like, "NULL" if like.coded else number(np.nan))
        spell: Callable[[Any], str] = level_label if like.coded else number
        return self.coded(like, self.dialect.text(spell(value)) if like.textual else spell(value))

    def column(self, like: Vector, name: str) -> Sql:
        if like.kind == "factor" and like.order.leading and not isinstance(like.order.leading[0], str):
            return self.coded(like, (self.column(replace(like, kind="number"), name),))
        if like.coded:
            return self.coded(
                like, f"CAST({name} AS TEXT)" if like.textual else f"(CAST({name} AS INTEGER) <> 0)"
            )
        if like.kind == "number":
            return self.coded(like, self.dialect.double.format(name), name)
        seconds = self.dialect.seconds.format(name)
        return self.coded(like, seconds if like.kind == "time" else f"floor({seconds} / 86400e0)")

    def binary(self, operator: str, left: Sql, right: Sql) -> Any:
        if operator[0] in "&|":
            return total([left.truth, right.truth], "AND" if operator[0] == "&" else "OR")
        if operator == ":":
            return left, right
        pairs = zip((left, right), as_same_time(left, right), strict=True)
        a, b = (self.constant(as_time) if as_time.fixed else own for own, as_time in pairs)
        if {a.kind, b.kind} > {"time"} and operator != "+" and {a.kind, b.kind} & {"date", "text", "factor"}:
            raise Inexpressible(f"{left.text} {operator} {right.text}")
        if operator == "%in%":
            tests = [a.equals(item) for item in items(b) if item is not None]
            return f"coalesce({total(tests or ['FALSE'], 'OR')}, {level_label(None in items(b))})"
        x, other = (b, a) if a.fixed else (a, b)
        if operator in ("==", "!=") and (a.textual or b.textual or (other.fixed and self.epsilon > 1e-15)):
            known = other.fixed and not other.missing().any()
            equal = x.equals(items(other)[0]) if known else f"({a.label} = {b.label})"
            return equal if operator == "==" else f"(NOT {equal})"
        if not (a.textual or b.textual):
            return _TEMPLATES[operator].format(a.double, b.double)
        if not (other.fixed and x.order.complete):
            raise Inexpressible(f"the order of text in {left.text} {operator} {right.text}")
        return self.tabulated(
            x, x.order.leading, lambda own: binary(operator, *((a, own) if a.fixed else (own, b)))
        )

    def tabulated(
        self, x: Sql, levels: Sequence[Any], compute: Callable[[Vector], Vector], otherwise: str | None = None
    ) -> str:
        """A function of a factor, by its values at each of `levels`."""
        found = compute(replace(x, kind="factor", data=np.arange(len(levels)), levels=tuple(levels)))
        values = (self.constant(replace(found, data=own[None], exact=None)).sql for own in found.data)
        return look_up([x], zip(zip(levels), values, strict=True), otherwise)

    def call(self, node: Call, like: Vector, given: list[Any], named: dict[str, Any]) -> Any:
        implementation, (x, *rest), dialect = find_function(node.function), given, self.dialect
        name = implementation.__name__.rstrip("_")
        if name == "elementwise":
            name = node.function.rpartition(":")[2].rpartition(".")[2].replace("arc", "a")

        def at(x: Vector) -> Vector:
            return implementation(self.basis, x, *rest, **named)

        signature: list[Any] = [name, *rest]
        match signature:
            case "log" | "log2" | "log10", *_:
                zero = [(f"{x.double} = 0", f"-{dialect.infinity}")] * self.exposure
                code = case([*zero, (f"{x.double} > 0", f"ln({x.double})")])
                base = float(name[3:]) if name[3:] else rest[0]
                return code if base is None else f"({code} / {number(np.log(base))})"
            case _ if name in _TEMPLATES:
                return _TEMPLATES[name].format(*(own.double for own in given if own is not None))
            case ("identity",):
                return x.code
            case ("offset",):
                return x.double
            case ("pnorm",):
                return dialect.normal(x.double)
            case "round", digits:
                scale = number(10.0**digits)
                down, up = (f"{side}({x.double} * {scale}) / {scale}" for side in ("floor", "ceil"))
                excess = f"({x.double} - {down}) - ({up} - {x.double})"
                half = f"floor({x.double} * {scale}) / 2"
                return case([(f"{excess} < 0 OR {excess} = 0 AND {half} = floor({half})", down)], up)
            case "pmin" | "pmax", *_:
                return dialect.extreme(name == "pmax", [own.double for own in given], named["na_rm"])
            case "clip", low, high:
                return dialect.extreme(False, [dialect.extreme(True, [x.double, low.double]), high.double])
            case "xor", y:
                return f"({x.truth} <> {y.truth})"
            case ("is_na",):
                return total([f"({part.sql} IS NULL)" for part in x.parts], "OR")
            case ("as_logical",) if not x.textual:
                return x.truth
            case "ifelse", *branches:
                values = [b.label if like.textual else b.sql if like.coded else b.double for b in branches]
                return case(zip(("TRUE", "FALSE"), values, strict=True), of=x.truth)
            case ("as_numeric" | "as_integer",) if x.kind == "factor":
                return f"CAST({self.tabulated(x, factors.all_levels(self.basis, x), at)} AS DOUBLE PRECISION)"
            case ("as_numeric" | "as_integer",) if not x.textual:
                return x.double if name == "as_numeric" else f"trunc({x.double})"
            case "scale", centre, spread:
                centre, spread = centre_and_spread(self.basis, x, centre, spread)
                return f"(({x.double} - {number(centre)}) / {number(spread)})"
            case ("center",):
                return f"({x.double} - {number(moments(self.basis, x, 'mean')[0])})"
            case "factor" | "ordered", levels, labels, *_ if levels or labels:
                listed = levels or factors.all_levels(self.basis, replace(x, dropped=True))
                return self.tabulated(x, [level for level in listed if level is not None], at)
            case "factor", _, _, excluded, _ if excluded != [None]:
                raise Inexpressible("factor() with exclude")
            case "indicators", _, [_, _, *_]:
                return self.tabulated(x, factors.all_levels(self.basis, factors.as_factor(x)), at)
            case _ if name in _SAME_LEVELS and like.coded:
                return x.parts
            case ("lump",):
                return self.tabulated(x, like.order.leading[:-1], at, "'Other'")
            case "interaction", *_:
                return tuple(given) if rest else x.parts
            case "cut", breaks, _, closed, right, *_:
                edges = breaks_of(self.basis, x, breaks)
                found = at(replace(x, data=edges[1:] if right else edges[:-1]))
                first, last = ("<" if closed or not right else "<="), ("<=" if closed or right else "<")
                signs = [first, *["<=" if right else "<"] * (len(edges) - 2), last]
                values = ["NULL", *(self.constant(replace(found, data=own[None])).sql for own in found.data)]
                tests = (f"{x.double} {sign} {number(edge)}" for sign, edge in zip(signs, edges, strict=True))
                return case(zip(tests, values, strict=True))
            case "cbind", *_:
                return _combination([own.column(k) for own in given for k in range(len(own.suffixes))])
            case "poly", *_:
                return self.polynomials(like, [own for own in given if not own.fixed], named["raw"])
            case "bs" | "ns" | "s", *_:
                return self.spline(name, x, rest, at)
            case ("as_text",):
                return x.label
            case "paste" | "paste0", *_:
                return total([own.label for own in given], f"|| {dialect.text(named.get('sep', ''))} ||")
            case ("tolower" | "toupper",) if dialect.local:  # SQLite knows the cases of ASCII alone.
                return f"{name[2:]}({x.label})"
            case ("trimws",):
                return f"trim({x.label}, {dialect.text(' ' + chr(9) + chr(13) + chr(10))})"
            case "substr", start, stop:
                return f"substr({x.label}, {max(start, 1)}, {max(stop + 1 - max(start, 1), 0)})"
            case ("nchar",):
                return dialect.double.format(f"length({x.label})")
            case "starts_with", prefix:
                return f"({dialect.position}({x.label}, {dialect.text(prefix)}) = 1)"
            case "grepl", text, False if named["fixed"] or x.isalnum():
                return f"coalesce({dialect.position}({text.label}, {dialect.text(x)}) > 0, FALSE)"
            case "difftime", other if x.kind == other.kind != "text" or other.fixed:
                unit = next(size for word, size in SECONDS.items() if word.startswith(named["units"]))
                return f"({self.binary('-', x, other)} * {SECONDS_A_DAY if x.kind == 'date' else 1} / {unit})"
            case _ if implementation.__module__.endswith("dates") and x.kind in ("date", "time"):
                if part := self.calendar(name, like, x, rest):
                    return part
        raise Inexpressible(deparse(node))

    def polynomials(self, like: Vector, variables: list[Sql], raw: bool) -> str | Weighted:
        """Orthogonal ones are products over their roots, since their recurrence would repeat itself."""
        powers = [[int(k) for k in (suffix or "1").split(".")] for suffix in like.suffixes]

        def factors(x: Sql, power: int) -> list[str]:
            if raw or not power:
                return [x.double] * power
            request = Request("polynomials", x.text, (max(map(sum, powers)),))
            rule = Recurrence(*recall(self.basis, request)[0])
            roots = np.linalg.eigvalsh(np.diag(rule.a[:power]) + np.diag(rule.b[: power - 1], -1))
            t = f"{x.double} - {number(rule.origin)}"
            steps = (f"(({t} - {number(r)}) / {number(b)})" for r, b in zip(roots, rule.b, strict=False))
            return [number(rule.rows**-0.5), *steps]

        products = (
            [f for pair in zip(variables, own, strict=True) for f in factors(*pair)] for own in powers
        )
        return _combination([total(own, "*") for own in products])

    def spline(self, name: str, x: Sql, rest: list[Any], at: Callable[[Vector], Any]) -> Weighted:
        def columns(points: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return at(replace(x, data=points)).data.reshape(len(points), -1)

        if name == "s":
            spline, code = at(x).spline, x.double
            if spline.cyclic:
                low, period = number(spline.knots[0]), number(np.ptp(spline.knots))
                code = f"({code} - floor(({code} - {low}) / {period}) * {period})"
            return piecewise(code, columns, spline.knots, 3, not spline.cyclic)
        df, knots, *degree, intercept, boundary = rest
        count = 0 if df is None else df - (degree[0] if degree else 1) - intercept
        inner, ends = splines.knots_of(self.basis, x, knots, boundary, count, name == "ns")
        edges = np.unique(np.clip([*inner, *ends], ends[0], ends[1]))
        return piecewise(x.double, columns, edges, degree[0] if degree else 3, name == "ns")

    def calendar(self, name: str, like: Vector, x: Sql, rest: list[Any]) -> str | None:
        seconds = x.sql if x.kind == "time" else f"({x.sql} * {SECONDS_A_DAY})"
        if x.kind == "time" and x.zone not in (None, "", "UTC"):
            if not (self.dialect.local and "/" in x.zone):
                raise Inexpressible(f"the time zone {x.zone}")
            seconds = self.dialect.local.format(seconds, self.dialect.text(x.zone))
        days, modulo = f"floor({seconds} / 86400e0)", _TEMPLATES["%%"].format
        part = {k: self.dialect.calendar.format(days, part=p, letter=c) for k, (p, c) in _CALENDAR.items()}
        first = rest[2] % 7 if name == "day_of_week" else 0
        code = {
            **dict.fromkeys(["month", "months"], part["month"]),
            **dict.fromkeys(["day_of_week", "weekdays"], f"({modulo(f'({days} + {4 - first})', 7)} + 1)"),
            "year": part["year"],
            "quarter": f"ceil({part['month']} / 3)",
            "day_of_month": part["day"],
            "day_of_year": part["yday"],
            "week": f"ceil({part['yday']} / 7)",
            "hour": modulo(f"floor({seconds} / 3600e0)", 24),
            "minute": modulo(f"floor({seconds} / 60e0)", 60),
            "second": modulo(seconds, 60),
            "as_date": days,
        }.get(name)
        if code and like.textual:
            return case(((str(k), self.dialect.text(str(v))) for k, v in enumerate(like.levels, 1)), of=code)
        return code


def _combination(columns: list[str]) -> str | Weighted:
    def weighted(weights: np.ndarray) -> str:
        chosen = np.flatnonzero(weights) if weights.any() else [0]
        return total([f"{number(weights[k])} * {columns[k]}" for k in chosen])

    return columns[0] if len(columns) == 1 else weighted
