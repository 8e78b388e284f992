"""What a model asks of the data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from bigreg.design.coding import Coding, code
from bigreg.design.contrasts import contrast_name
from bigreg.errors import FormulaError, OptionError, suggestion
from bigreg.expressions.basis import Basis
from bigreg.expressions.interpreter import Interpreter
from bigreg.expressions.values import Level
from bigreg.expressions.variables import Variable, compile_variable
from bigreg.formula import Formula
from bigreg.lazy import cached_property

# The keys of these two among the variables. No expression is spelled like them.
WEIGHTS, SUBSET = "<weights>", "<subset>"


@dataclass(frozen=True, eq=False)
class Spec:
    """A formula with its compiled variables.

    A row is used if it is in the subset and has all of `variables`. They may be more than the formula
    names, which keeps a sub-model on its parent's rows.
    """

    formula: Formula
    variables: dict[str, Variable]
    basis: Basis
    group: str | None = None  # The part of the subset that picks a group's rows, and outlasts an update.
    contrasts: Mapping[str, str] = field(default_factory=dict)  # Those asked for, by the factors' labels.
    left_out: tuple[int, ...] = ()  # Columns of the model matrix that a test of terms holds at zero.
    zero_exposure: bool = False  # Whether an offset may be the log of zero.

    @classmethod
    def compile(
        cls, formula: Formula, expressions: Mapping[str, str], schema: pa.Schema, basis: Basis
    ) -> Self:
        """Compile the formula's `expressions`, with those of `WEIGHTS` and `SUBSET` if there are any."""
        variables = {
            key: compile_variable(text if key in (WEIGHTS, SUBSET) else key, text, schema, basis)
            for key, text in expressions.items()
        }
        for key in (WEIGHTS, *formula.offsets):
            if key in variables and (variables[key].kind == "factor" or len(variables[key].suffixes) > 1):
                role = "The weights" if key == WEIGHTS else "An offset"
                raise FormulaError(
                    f"{role} must be one number for each row, and {variables[key].label} is not."
                )
        if SUBSET in variables and variables[SUBSET].kind != "logical":
            raise FormulaError(
                f"The subset must be a condition such as x > 0, and {variables[SUBSET].label} is not."
            )
        return cls(formula, variables, basis)

    @cached_property
    def all_in_formula(self) -> bool:
        """Whether the variables are at most the response, the offsets and those of the terms."""
        return set(self.variables) <= {self.formula.response, *self.formula.offsets}.union(
            *self.formula.terms
        )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""
        return tuple(dict.fromkeys(name for variable in self.variables.values() for name in variable.columns))

    @property
    def response(self) -> Variable:
        return self.variables[self.formula.response or ""]

    @property
    def weighted(self) -> bool:
        return WEIGHTS in self.variables

    @property
    def width(self) -> int:
        """About how many numbers a row becomes."""
        return max(len(self.columns), sum(len(variable.suffixes) for variable in self.variables.values()))

    def coding(self, levels: Mapping[str, Sequence[Level]]) -> Coding:
        """The columns of the model, given the levels that the data holds."""
        return code(self.formula, self.variables, levels, self.contrasts)

    def with_formula(self, formula: Formula) -> Self:
        """The spec of a formula inside this one, on the same rows."""
        return replace(self, formula=formula, left_out=())

    def for_new_data(self, also: Iterable[str] = ()) -> Self:
        """What a prediction needs: the predictors and offsets, and the variables `also`."""
        terms = (*self.formula.terms, *self.formula.absorbed, self.formula.offsets, also)
        needed = {label for term in terms for label in term}
        return replace(self, variables={key: v for key, v in self.variables.items() if key in needed})

    def pooling_unmet(self, levels: Mapping[str, Sequence[Level]]) -> Self:
        """For new rows: `lump` also pools the levels that only rows outside the fit made common."""
        basis, others = dict(self.basis), {k: v for k, v in self.basis.items() if not k.startswith("common(")}
        for label in (label for label in levels if label.startswith("lump(") and not self.group):
            own, met = self.variables[label], set(levels[label])
            key = Interpreter(own.inputs, others).requests(own.expression)[0].key
            basis[key] = tuple(level for level in basis[key] if level in met)
        return replace(self, basis=basis)

    def check_response(self) -> None:
        """Refuse a response that is not one number for each row."""
        if self.response.kind == "factor":
            raise FormulaError(
                f"The response {self.response.label} is text or a factor, and must be a number; for a "
                'yes-or-no outcome use glm with family="binomial".'
            )
        if len(self.response.suffixes) > 1:
            raise FormulaError(f"The response {self.response.label} has several columns; fit one at a time.")

    def with_contrasts(self, given: Mapping[str, str] | None) -> Self:
        """This spec with a user's choice of contrasts."""
        if not isinstance(given, Mapping | None):
            raise OptionError('contrasts must map factors to contrasts, such as {"region": "sum"}.')
        named = (
            label
            for term in (*self.formula.terms, *self.formula.instruments, self.formula.unused)
            for label in term
        )
        factors = {label for label in named if self.variables[label].kind != "number"}
        chosen = {}
        for name, kind in (given or {}).items():
            label = name if name in factors else f"`{name}`"
            if label not in factors:
                raise OptionError(
                    f"contrasts names {name!r}, which is not a factor of the formula"
                    + suggestion(str(name), sorted(factors))
                )
            chosen[label] = contrast_name(kind)
        return replace(self, contrasts=chosen)
