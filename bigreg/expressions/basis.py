"""What transforms learn from all of the data, and how they ask for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

# Each request's key, and its answer as a tuple of plain values.
Basis: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """A statistic of an expression, over the rows where that expression is present.

    - "moments": the parameters name some of count, sum, mean, sd, min and max, and so does the answer.
    - "quantiles": the parameters are probabilities. `adjust` changes the answer before it is frozen.
    - "knots": the same, but all different, and fewer only if the expression has no more distinct values.
    - "polynomials": the parameter is the degree, and the answer is a `polynomials.Recurrence`.
    - "levels": the answer is the levels that occur, in order.
    - "common": the same for those with some least number of rows, and among some number of the commonest.
    """

    statistic: Literal["moments", "quantiles", "knots", "polynomials", "levels", "common"]
    expression: str
    parameters: tuple[Any, ...] = ()
    adjust: Callable[[Any], Any] = field(default=tuple, compare=False)

    @property
    def key(self) -> str:
        return f"{self.statistic}({', '.join(map(str, [self.expression, *self.parameters]))})"


class Unlearned(Exception):
    """An expression cannot be evaluated before a pass has answered these requests."""

    def __init__(self, *requests: Request) -> None:
        super().__init__(*requests)
        self.requests = requests


def recall(basis: Basis, *requests: Request) -> list[Any]:
    """The answers to `requests`. A function asks for all that it needs at once, so they share passes."""
    if unanswered := [request for request in requests if request.key not in basis]:
        raise Unlearned(*unanswered)
    return [basis[request.key] for request in requests]
