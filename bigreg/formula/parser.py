"""Parse R expressions by precedence climbing."""

from bigreg.errors import FormulaError
from bigreg.formula.nodes import Call, Constant, Expr, Group, Name, Operation, Unary, children, error_at
from bigreg.formula.tokens import Token, tokenize

MAX_LENGTH = 1_000_000
MAX_DEPTH = 120

# R's ?Syntax, loosest first. Every %op% binds as %% does.
_LEVELS = ("=", "~", "| ||", "& &&", "not", "== != < > <= >=", "+ -", "* /", "%%", ":", "sign", "^")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_PREFIX = {"~": "~", "!": "not", "+": "sign", "-": "sign"}
NO_INDEXING = "A formula cannot index with [ ]; choose rows with subset."
_TOO_DEEP = f"This is nested more than {MAX_DEPTH} deep; compute a part of it as a column of the data."


def parse_expression(text: str, slopes: bool = False) -> Expr:
    """The tree of an R expression. `=` may stand at its top, as in the hypothesis `a - b = 0`.

    With `slopes`, `firm[year]` and `firm[[year]]` are calls of the functions [ and [[.
    """
    if not isinstance(text, str):
        raise FormulaError(f"A formula or an expression must be text, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than {MAX_LENGTH:,} characters; '.' means all columns.")
    parser = _Parser(text, slopes)
    expr = parser.expression(0)
    parser.expect("end")
    # Operators nest to the left without the parser descending, so the finished tree is measured too.
    level = [expr]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in children(node)]):
            return expr
    raise error_at(text, level[0].start, _TOO_DEEP)


def _precedence(kind: str) -> int:
    return _PRECEDENCE.get("%%" if kind[0] == "%" else kind, -1)


class _Parser:
    def __init__(self, text: str, slopes: bool) -> None:
        self.text, self.slopes = text, slopes
        self.tokens = list(tokenize(text))[::-1]
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def fail(self, message: str, token: Token | None = None) -> FormulaError:
        return error_at(self.text, (token or self.next).start, message)

    def expect(self, kind: str, opening: Token | None = None) -> None:
        found = self.next.kind
        if found == kind:
            self.tokens.pop()
        elif opening and found == "end":
            raise self.fail(f"This {opening.kind} is never closed.", opening)
        elif found in ("name", "constant", "("):
            raise self.fail("An operator is missing here; put a name with spaces in it between backticks.")
        elif found == "=":
            raise self.fail("A comparison is written ==.")
        elif found == "[":
            raise self.fail(NO_INDEXING)
        else:
            raise self.fail(f"This {found!r} is out of place.")

    def expression(self, loosest: int) -> Expr:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.fail(_TOO_DEEP)
        left = self.operand()
        if self.slopes and self.next.kind == "[":
            left = self.bracketed(left, self.tokens.pop())
        while (level := _precedence(self.next.kind)) >= loosest:
            operators: list[str] = []
            operands, start = [left], self.next.start
            while _precedence(self.next.kind) == level:
                if operators and level == _PRECEDENCE["=="]:
                    raise self.fail("Comparisons cannot be chained; join them with &.")
                operators.append(self.tokens.pop().kind)
                # Powers alone group from the right.
                operands.append(self.expression(level if operators[-1] == "^" else level + 1))
            left = Operation(tuple(operators), tuple(operands), start)
        self.depth -= 1
        return left

    def operand(self) -> Expr:
        token = self.tokens.pop()
        if token.kind == "constant":
            return Constant(token.value, token.start)
        if token.kind == "name":
            if self.next.kind == "(":
                return self.call(token.value, token.start, self.tokens.pop(), ")")
            return Name(token.value, token.start)
        if token.kind == "[":  # A Python list.
            return self.call("c", token.start, token, "]")
        if token.kind == "(":
            inner = self.expression(_PRECEDENCE["~"])
            self.expect(")", token)
            return Group(inner, token.start)
        if token.kind in _PREFIX:
            return Unary(token.kind, self.expression(_PRECEDENCE[_PREFIX[token.kind]] + 1), token.start)
        place = "at the end" if token.kind == "end" else f"before this {token.kind!r}"
        raise self.fail(f"A column, a number or a function is missing {place}.", token)

    def bracketed(self, levels: Expr, opening: Token) -> Expr:
        doubled = self.next.kind == "[" and self.tokens.pop()
        inner = self.call("[[" if doubled else "[", opening.start, opening, "]")
        if doubled:
            self.expect("]", opening)
        if not (isinstance(inner, Call) and inner.arguments) or any(inner.keywords):
            raise self.fail("Between the brackets go the variables that have slopes: firm[year].", opening)
        return Call(inner.function, (levels, *inner.arguments), (None, *inner.keywords), opening.start)

    def call(self, function: str, start: int, opening: Token, closing: str) -> Expr:
        arguments: list[Expr] = []
        keywords: list[str | None] = []
        while self.next.kind not in (closing, "end"):
            if arguments:
                self.expect(",", opening)
            named = isinstance(self.next.value, str) and self.tokens[-2].kind == "="
            keywords.append(self.next.value if named else None)
            if named:
                del self.tokens[-2:]
            arguments.append(self.expression(_PRECEDENCE["~"]))
        self.expect(closing, opening)
        match function, arguments:
            case "Q", [Constant(str(name))]:  # patsy's way to quote a name.
                return Name(name, start)
        return Call(function, tuple(arguments), tuple(keywords), start)
