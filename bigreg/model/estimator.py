"""What every estimator is, and how one is run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from bigreg.design.spec import SUBSET, WEIGHTS, Spec
from bigreg.engine import Execution, Program, Reduction, Run, Runner, known, once, through, together
from bigreg.errors import FormulaError
from bigreg.expressions.interpreter import parse
from bigreg.expressions.variables import Variable
from bigreg.formula.nodes import calls_smooth, walk
from bigreg.formula.terms import is_smooth
from bigreg.model.estimate import Estimate
from bigreg.moments.least_squares import LeastSquares
from bigreg.moments.partial import Partial
from bigreg.moments.profile import Profile, Profiling, profiled


@dataclass(frozen=True)
class Context:
    """What an estimator may know beside its spec."""

    data: str  # The name of the rows, for messages.
    execution: Execution
    start: Any = None  # The answer of `rough` on a sample, if there is one.
    share: float = 1.0  # Of the memory, where other fits run beside it.

    @classmethod
    def of(cls, runner: Runner) -> Self:
        return cls(runner.source.name, runner.execution)


@dataclass(frozen=True)
class Call:
    """An estimator's call as R would print it: its function, and its arguments before and after the data."""

    function: str
    before: Mapping[str, object] = field(default_factory=dict)
    after: Mapping[str, object] = field(default_factory=dict)

    def text(self, spec: Spec, data: str) -> str:
        parts = {"formula": spec.formula.text, **self.before, "data": data}
        for name, key in (("subset", SUBSET), ("weights", WEIGHTS)):
            if key in spec.variables:
                parts[name] = spec.variables[key].label
        arguments = (f"{name} = {value}" for name, value in {**parts, **self.after}.items())
        return f"{self.function}({', '.join(arguments)})"


class Estimator(ABC):
    """A way to estimate a model: a frozen dataclass of its settings, whose `fit` is a program."""

    penalises: ClassVar[bool] = False  # Whether it takes smooth terms.

    @property
    @abstractmethod
    def call(self) -> Call: ...

    @abstractmethod
    def fit(self, spec: Spec, context: Context) -> Program[Estimate]:
        """The estimate of `spec`, on whichever rows the program is run."""

    def check(self, spec: Spec) -> None:
        """Refuse, before any pass, a spec that it cannot fit."""
        spec.check_response()
        refuse_effects(self.call.function, spec)

    @property
    def repeats(self) -> bool:
        """Whether it always takes several passes, so that the rows are worth keeping."""
        return False

    @property
    def ordered(self) -> bool:
        """Whether its estimate depends on the order of the rows."""
        return False

    @property
    def grouping(self) -> Sequence[Variable]:
        """The variables, beside those of the spec, that divide its rows into groups."""
        return ()

    def rough(self, spec: Spec) -> Program[Any]:
        """A start for `fit`, from a sample of large data. If it fails, `fit` does without."""
        return known(None)

    def refit(
        self, parent: Any, spec: Spec, runner: Runner, working: Partial | None = None
    ) -> Program[Estimate]:
        """The estimate of some of the terms of `parent`, on its rows. It may start from `working` moments."""
        inside = parent.inside(spec)
        return self.fit(spec, Context.of(runner)) if inside is None else known(inside)

    def from_moments(self, spec: Spec, partial: Partial) -> Estimate:
        """The estimate from the least-squares partial of some rows, for an estimator that needs no more."""
        raise NotImplementedError

    @property
    def inherited(self) -> "Estimator":
        """The estimator of the models that follow from one of its own."""
        return self

    def starting_from(self, estimate: Estimate) -> "Estimator":
        """The `inherited` estimator, which may save passes by starting from an estimate of similar rows."""
        return self.inherited


def estimate_on(
    runner: Runner,
    estimator: Estimator,
    spec: Spec,
    beside: Program[Any] | None = None,
    each_pass: Callable[[Reduction[Any]], Program[Any]] = once,
) -> tuple[Estimate, Profile | None]:
    """Run an estimator, with a program `beside` it that shares its passes. `runner.read` then counts them.

    Its first pass also gives the profile of its rows.
    """
    estimator.check(spec)
    refuse_smooths(estimator, spec)
    if estimator.repeats or spec.formula.absorbed or (estimator.grouping and spec.formula.instruments):
        runner.keep(spec.columns)
    start = runner.on_sample(through(estimator.rough(spec), each_pass), LeastSquares(spec))
    program = estimator.fit(spec, Context(runner.source.name, runner.execution, start))
    fit = through(profiled(program, Profiling.of(spec, estimator.grouping)), each_pass)
    runner.read = Run()
    return runner.run(together(beside or known(None), fit))[1]


def refuse_smooths(estimator: Estimator, spec: Spec) -> None:
    """Refuse s() wherever it would go without its penalty."""
    for label, variable in spec.variables.items():
        unused = is_smooth(label) and label not in spec.formula.expressions  # It only picks the rows.
        count = 0 if variable.stored or unused else sum(map(calls_smooth, walk(parse(variable.expression))))
        if count and not estimator.penalises:
            raise FormulaError(
                f"{estimator.call.function} cannot choose the smoothness of {variable.label}; use "
                "bigreg.gam, or a spline of fixed size such as ns(x, 5)."
            )
        if count > (is_smooth(label) and label != spec.formula.response):
            raise FormulaError(f"s() must be a term of its own, and in {variable.label} it is not.")


def refuse_effects(function: str, spec: Spec) -> None:
    """Refuse a formula with a part after |."""
    if spec.formula.instruments:
        raise FormulaError(f"{function} takes no instruments, which only lm does; leave out the second ~.")
    if spec.formula.absorbed:
        effects = " + ".join(
            ":".join([*(f"factor({label})" for label in term), *([slope[2:-2]] if slope else [])])
            for term, slope in spec.formula.effects
        )
        raise FormulaError(
            f"{function} cannot absorb the effects after |; give them as terms, as in ... + {effects}."
        )
